#pragma once

#include <cstdint>

#include "outrider/types.h"

namespace outrider {

// Whether one of RaggedRows::device_masks may replace a row's own.
OUTRIDER_HOST_DEVICE constexpr bool StandsInFor(uint64_t mask, uint64_t own) {
  uint64_t reach = own;
  for (int shift = 1; shift < 64; shift *= 2) reach |= reach >> shift;
  if (mask > reach) return false;
  for (; mask != 0 && own != 0; own &= own - 1) mask &= mask - 1;
  return mask == own;
}

}  // namespace outrider
