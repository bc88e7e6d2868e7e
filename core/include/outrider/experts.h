// How the products of a mixture of experts learn which rows are whose. Plain data.
#pragma once

#include <algorithm>
#include <cstdint>

#include "outrider/matrix.h"

namespace outrider {

// Each row of a pass chooses some experts. Choice c of row r is pair number r × choices + c.
//
// A Linear for experts has an `out` with a row for each pair, and an `in` with one for each pair or
// for each row. It multiplies a pair by its expert's matrix, and leaves a pair that has no expert
// here as it was. The lists are device memory, which the network owns, and fills in each pass.
struct ExpertRouting {
  // The pairs of one expert are listed in tiles of this many.
  constexpr int TileRows(int pairs) const {
    if (pairs <= std::max(8 * choices, 2 * all_experts)) return 8;
    return pairs <= std::max(32 * choices, 24 * all_experts) ? 32 : 128;
  }
  constexpr int MostTiles(int pairs) const {
    return std::min(pairs, pairs / TileRows(pairs) + experts);
  }

  // Those on this device, which are numbered from 0, and those on all.
  int experts = 0;
  int all_experts = 0;
  int choices = 0;

  // For each pair, its expert or -1.
  int32_t* pair_experts = nullptr;
  int32_t* tile_experts = nullptr;
  // Tile by tile, in any order. -1 fills an expert's last.
  int32_t* tile_pairs = nullptr;
  // One more than the number of tiles. It is 0 from the start of the pass until the lists are
  // complete, so a kernel that starts early may wait for this alone.
  int32_t* tiles_and_one = nullptr;
};

// A row's results from its experts, which are weighed and added in order, in float32.
struct ExpertSum {
  // A row for each pair.
  Matrix parts;
  // Optional: one more part for each row, which comes last.
  Matrix shared;
  // Device memory: choices + 1 for each row. A part with a weight of 0 may hold anything.
  const float* weights = nullptr;
  int choices = 0;
};

}  // namespace outrider
