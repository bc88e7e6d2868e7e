#pragma once

#include <type_traits>

#include "kernel_parts/launch.cuh"

namespace outrider {

// Calls `action` with a value of the element type, and the head size as a constant.
template <typename Action>
void WithHeadType(DType type, int head_dim, const Action& action) {
  WithElementType(type, [&](auto element) {
    if (head_dim == 64) {
      action(element, std::integral_constant<int, 64>{});
    } else {
      action(element, std::integral_constant<int, 128>{});
    }
  });
}

}  // namespace outrider
