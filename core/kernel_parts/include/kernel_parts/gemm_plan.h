// How a warpgroup GEMM is cut into tiles and stages. Host code. No plan changes a result.
#pragma once

#include <algorithm>
#include <limits>

#include "outrider/types.h"

namespace outrider {

// A warpgroup sums this many outputs, and a stage holds this many inputs.
inline constexpr int kGemmGroupOutputs = 64;
inline constexpr int kGemmStepInputs = 128;
inline constexpr int kMostGemmGroups = 2;
inline constexpr int kMostGemmStages = 24;
// Of a block's shared memory: for its barriers and for turning results around, and for stages.
inline constexpr int kGemmFixedBytes = 17 << 10;
inline constexpr int kGemmRingBytes = 210 << 10;

// What a plan needs to know of a matrix and its format.
struct GemmShape {
  int outputs = 0;
  int steps = 0;
  // Of one element of the input.
  int input_bytes = 2;
  // Of one group's weights for one step, and the nanoseconds that it takes to decode them.
  int weight_bytes = 0;
  int decode_time = 0;
  // The powers of two for which there are kernels.
  int least_tile_rows = 8;
  int most_tile_rows = 256;
};

struct GemmPlan {
  GemmPlan() = default;
  GemmPlan(const GemmShape& shape, int rows, int rows_of_tile, int group_count, int block_count)
      : tile_rows(rows_of_tile),
        groups(group_count),
        blocks(block_count),
        steps(shape.steps),
        row_tiles(CeilDiv(rows, tile_rows)),
        tiles(row_tiles * CeilDiv(shape.outputs, groups * kGemmGroupOutputs)),
        lines(CeilDiv(rows, 8 * row_tiles) * 8),
        input_bytes(tile_rows * kGemmStepInputs * shape.input_bytes),
        stage_bytes(input_bytes + CeilDiv(groups * shape.weight_bytes, 1024) * 1024),
        stages(std::min(kGemmRingBytes / stage_bytes, kMostGemmStages)) {}

  static GemmPlan Choose(const GemmShape& shape, int rows, int multiprocessors) {
    GemmPlan best;
    double least = std::numeric_limits<double>::infinity();
    for (int tile = shape.least_tile_rows; tile <= shape.most_tile_rows; tile *= 2) {
      for (int groups = 1; groups <= kMostGemmGroups; ++groups) {
        const bool is_even = CeilDiv(shape.outputs, groups * kGemmGroupOutputs) % 2 == 0;
        for (int blocks = 1; blocks <= (is_even && multiprocessors > 1 ? 2 : 1); ++blocks) {
          const GemmPlan plan(shape, rows, tile, groups, blocks);
          const double time = plan.Time(shape, multiprocessors);
          if (time >= least) continue;
          least = time;
          best = plan;
        }
      }
      if (tile >= rows) break;
    }
    return best;
  }

  // Roughly, the nanoseconds of the busiest multiprocessor. The constants are fitted to timings of
  // every plan on the H100, where one multiprocessor takes in 95 bytes in that time and L2 gives
  // 6,600.
  double Time(const GemmShape& shape, int multiprocessors) const {
    const double input = lines * kGemmStepInputs * shape.input_bytes;
    const double weights = groups * shape.weight_bytes;
    const int waves = CeilDiv(tiles, multiprocessors);
    const double fetching =
        std::max((input + weights) / 95, (input / blocks + weights) * tiles / waves / 6600);
    const double summing = 1.25 * groups * std::max(tile_rows, 32) * shape.input_bytes;
    const double working =
        std::max(summing, shape.decode_time * (3 + groups) / 5.0 + 0.4 * summing);
    const double step = std::max(fetching, working) + 0.4 * std::min(fetching, working);
    return waves * (steps * step + 4 * tile_rows) + 500 * blocks;
  }

  int tile_rows = 0;
  int groups = 0;
  // 2 if a pair of blocks with the same rows reads them only once. `tiles` is then even.
  int blocks = 1;
  int steps = 0;
  int row_tiles = 0;
  int tiles = 0;
  // The rows that a tile really has. What lies after them in a stage stands in for the rest.
  int lines = 0;
  // A stage holds the input and then the weights.
  int input_bytes = 0;
  int stage_bytes = 0;
  int stages = 0;
};

}  // namespace outrider
