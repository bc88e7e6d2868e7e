#pragma once

#include <string>
#include <string_view>

#include "outrider/device.h"

namespace outrider::plan {

struct Card {
  // As a server finds it, once CUDA has started on a card that nothing else uses.
  MemoryInfo Memory() const;

  std::string_view name;
  // What CUDA reports, which is less than the label says.
  double gibibytes;
  // The maker's peaks, the second for dense 16-bit products.
  double bytes_per_second;
  double flops;
};

// A card by name, or one of a size in GiB, which has no name and an H100's speed. Throws Error.
Card FindCard(const std::string& name_or_size);

}  // namespace outrider::plan
