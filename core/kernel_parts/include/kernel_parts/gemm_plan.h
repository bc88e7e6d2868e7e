// How a warpgroup GEMM is cut into tiles and stages. Host code. No plan changes a result.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "kernel_parts/shared_bytes.h"
#include "outrider/types.h"

namespace outrider {

// A warp sums a strip of outputs, and a warpgroup four. Inputs come in units.
inline constexpr int kStripOutputs = 16;
inline constexpr int kGemmGroupOutputs = 64;
inline constexpr int kUnitInputs = 128;
inline constexpr int kMostGemmStages = 24;
// Of the part of a block's shared memory that holds its barriers.
inline constexpr int kGemmBarrierBytes = 1 << 10;
// With no more, the input is small beside the weights.
inline constexpr int kFewGemmRows = 16;
// Results are turned around in shared memory, this many rows at a time.
inline constexpr int kTurnedRows = 64;

// One of a format's kernels.
struct GemmKernel {
  bool operator==(const GemmKernel&) const = default;

  // A power of two.
  int tile_rows = 0;
  int most_groups = 2;
  // Whether one warpgroup sums an output's segments in turn. Otherwise each has its own.
  bool in_turn = false;
  // Whether the warps that sum take registers from those that fetch, who are then a whole group.
  bool takes_registers = false;
};

// Whether it has one of ExpertRouting's heights of tile.
constexpr bool ServesExperts(const GemmKernel& kernel) {
  return !kernel.in_turn &&
         (kernel.tile_rows == 8 || kernel.tile_rows == 32 || kernel.tile_rows == 128);
}

// What a plan needs to know of a matrix and its format.
struct GemmShape {
  int outputs = 0;
  int units = 0;
  // The inputs are cut into this many equal parts, whose sums are added in order. It is part of
  // the arithmetic, so it must not depend on the rows.
  int segments = 1;
  // Of one element of the input.
  int input_bytes = 2;
  // Of one unit of a strip.
  int weight_bytes = 0;
  int scale_bytes = 0;
  // 2 to this power units in a row share their scales.
  int scale_shift = 0;
  // The nanoseconds that a multiprocessor takes to decode a unit of 64 outputs.
  int decode_time = 0;
  // Of shared memory, the most that a block with few rows takes.
  int few_row_bytes = kHopperSharedBytes;
  std::span<const GemmKernel> kernels;
};

// What the two blocks of a pair have in common.
enum class Pairing {
  kNone,
  // Their tiles have the same rows, which they read only once.
  kInput,
  // One tile, of whose segments each sums half.
  kTile
};

// What a block reads until its input has come. By default, its ring's weights at once.
struct EarlyReads {
  static constexpr int kPieceBytes = 8 << 10;

  // From one read to the next.
  int stage_cycles = 0;
  int piece_cycles = 0;
  // The start of the next product's, for all blocks together.
  const std::byte* next_weights = nullptr;
  int next_pieces = 0;
  // For experts: how many stages are called to L2 before the router's lists are complete.
  int guessed_stages = 0;
};

struct GemmPlan {
  GemmPlan(const GemmShape& shape, int rows, const GemmKernel& chosen, int outputs_of_tile,
           Pairing pair, int units_of_stage)
      : kernel(chosen),
        tile_outputs(outputs_of_tile),
        pairing(pair),
        units(units_of_stage),
        segments(shape.segments),
        splits(kernel.in_turn ? 1 : segments / BlocksOfTile()),
        groups(CeilDiv(tile_outputs, kGemmGroupOutputs) * splits),
        steps(CeilDiv(CeilDiv(shape.units, segments), units)),
        row_tiles(CeilDiv(rows, kernel.tile_rows)),
        parts(row_tiles * CeilDiv(shape.outputs, tile_outputs) * BlocksOfTile()),
        lines(row_tiles == 1 ? rows : CeilDiv(rows, 8 * row_tiles) * 8),
        scale_shift(shape.scale_shift) {
    const int strips = tile_outputs / kStripOutputs;
    unit_weight_bytes = strips * shape.weight_bytes;
    unit_scale_bytes = strips * shape.scale_bytes;
    input_at = units * unit_weight_bytes;
    scales_at = input_at + units * lines * kUnitInputs * shape.input_bytes;
    copied_bytes = scales_at + ScaleUnits() * unit_scale_bytes;
    stage_bytes = CeilDiv(copied_bytes, 1024) * 1024;
    const int rows_of_sums = std::max((splits * BlocksOfTile() - 1) * kernel.tile_rows * 2,
                                      std::min(kernel.tile_rows, kTurnedRows));
    spare_bytes = rows_of_sums * kGemmGroupOutputs * 2;
    const int room = rows <= kFewGemmRows ? shape.few_row_bytes : kHopperSharedBytes;
    stages = std::min((room - SharedBytes()) / stage_bytes, kMostGemmStages);
    stages -= stages % splits;
  }

  OUTRIDER_HOST_DEVICE int BlocksOfTile() const { return pairing == Pairing::kTile ? 2 : 1; }
  OUTRIDER_HOST_DEVICE int BlocksOfInput() const { return pairing == Pairing::kInput ? 2 : 1; }
  int ScaleUnits() const { return std::max(units >> scale_shift, 1); }
  // The tensor cores read past a narrow tile's operands, so something must follow the last stage.
  int SharedBytes() const {
    return kGemmBarrierBytes + stages * stage_bytes +
           std::max(groups / splits * spare_bytes, 16 << 10);
  }

  GemmKernel kernel;
  // Whole strips.
  int tile_outputs = 0;
  Pairing pairing = Pairing::kNone;
  // In a stage. A power of two, which divides a segment unless that is the only one.
  int units = 0;
  int segments = 0;
  // A block's warpgroups that share an output, and take the stages by turns.
  int splits = 0;
  int groups = 0;
  // The stages of one segment.
  int steps = 0;
  int row_tiles = 0;
  // A part is a tile, or a block's half of one. Pairs need an even number.
  int parts = 0;
  // The rows that a tile really has. What lies after them in a stage stands in for the rest.
  int lines = 0;
  int scale_shift = 0;
  // A stage holds the weights, the input and the scales, each unit by unit.
  int unit_weight_bytes = 0;
  int unit_scale_bytes = 0;
  int input_at = 0;
  int scales_at = 0;
  int copied_bytes = 0;
  int stage_bytes = 0;
  int stages = 0;
  // After the stages, for each 64 outputs: where their sums are joined and turned around.
  int spare_bytes = 0;
  EarlyReads early;
};

}  // namespace outrider
