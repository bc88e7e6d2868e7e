#pragma once

namespace outrider {

// Since (1 + tanh z) / 2 is sigmoid(2z), GELU's tanh form is x · sigmoid(linear · x + cubic · x³).
inline constexpr float kGeluLinear = 1.5957691216057308F;  // 2 √(2 / π)
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

}  // namespace outrider
