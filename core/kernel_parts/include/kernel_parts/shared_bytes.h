#pragma once

namespace outrider {

// The most shared memory that a block can have: on Hopper, and on any card.
inline constexpr int kHopperSharedBytes = 227 << 10;
inline constexpr int kLeastSharedBytes = 99 << 10;

}  // namespace outrider
