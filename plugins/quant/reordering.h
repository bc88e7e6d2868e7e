#pragma once

#include <cstdint>

#include "outrider/matrix.h"

namespace outrider::quant {

// Sorts an input's columns as a matrix's were: out[row][i] = in[row][order[i]]. For experts, `out`
// has a row for each pair, in its expert's order. For host and device.
struct Reordering {
  template <typename Bits>
  OUTRIDER_HOST_DEVICE void Move(int row, int column) const {
    const int matrix = pair_experts != nullptr ? pair_experts[row] : 0;
    if (matrix < 0) return;
    out.Row<Bits>(row)[column] =
        in.Row<Bits>(row / (out.rows / in.rows))[orders[matrix * in.columns + column]];
  }

  Matrix in;
  // Device memory, with an order for each matrix.
  const int32_t* orders;
  // As in ExpertRouting, or null.
  const int32_t* pair_experts;
  Matrix out;
};

}  // namespace outrider::quant
