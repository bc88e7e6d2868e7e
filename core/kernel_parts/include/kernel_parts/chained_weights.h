#pragma once

#include <cstddef>
#include <span>

namespace outrider {

// Part of a Linear on the GPU. While it waits for its input, it brings the start of the next one's
// weights to L2. Both spans are device memory, and `next` must outlast the Linear's use.
struct ChainedWeights {
  // Empty for experts, of which a pass reads only some.
  std::span<const std::byte> own;
  std::span<const std::byte> next;
};

}  // namespace outrider
