// The products of experts on the CPU, whatever the format of their weights.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "outrider/experts.h"

namespace outrider {

// Calls multiply(expert, in, out) for each tile, with its pairs' rows gathered in host memory.
template <typename Multiply>
void MultiplyExpertsOnHost(const ExpertRouting& routing, const Matrix& in, const Matrix& out,
                           const Multiply& multiply) {
  const int tile_rows = routing.TileRows(out.rows);
  const int pairs_of_row = out.rows / in.rows;
  thread_local std::vector<float> scratch;
  scratch.resize(std::max(scratch.size(), size_t{1} * tile_rows * (in.columns + out.columns)));
  for (int tile = 0; tile + 1 < *routing.tiles_and_one; ++tile) {
    const std::span pairs(routing.tile_pairs + ptrdiff_t{tile} * tile_rows, tile_rows);
    const auto rows = static_cast<int>(std::ranges::find(pairs, -1) - pairs.begin());
    const Matrix gathered = {scratch.data(), in.type, rows, in.columns, in.columns};
    const Matrix results = {gathered.Row<float>(rows), out.type, rows, out.columns, out.columns};
    for (int row = 0; row < rows; ++row)
      std::copy_n(in.Row<float>(pairs[row] / pairs_of_row), in.columns, gathered.Row<float>(row));
    multiply(routing.tile_experts[tile], gathered, results);
    for (int row = 0; row < rows; ++row)
      std::copy_n(results.Row<float>(row), out.columns, out.Row<float>(pairs[row]));
  }
}

}  // namespace outrider
