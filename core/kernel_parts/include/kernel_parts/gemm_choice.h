// Chooses a warpgroup GEMM's plan. Host code. The constants are fitted to timings of every plan on
// the H100, alone and within a model.
#pragma once

#include <cmath>
#include <optional>

#include "kernel_parts/gemm_plan.h"
#include "outrider/error.h"
#include "outrider/experts.h"
#include "outrider/model_shape.h"

namespace outrider {

// With more, the kernels before a product need the memory themselves.
inline constexpr int kMostPacedRows = 64;
// Of a block's weights: what memory gives while the router finishes its lists.
inline constexpr int kGuessedBytes = 48 << 10;

// Roughly, the nanoseconds of the busiest multiprocessor.
inline double GemmTime(const GemmPlan& plan, const GemmShape& shape, int multiprocessors) {
  // In bytes a nanosecond.
  constexpr double kIntoMultiprocessor = 150;
  constexpr double kFromL2 = 6800;
  constexpr double kFromMemory = 3200;
  const double input = plan.lines * kUnitInputs * shape.input_bytes;
  const double weights = plan.unit_weight_bytes + plan.unit_scale_bytes;
  const int waves = CeilDiv(plan.parts, multiprocessors);
  const int width = plan.groups / plan.splits;

  // For one unit.
  const double receiving = (input + weights) / kIntoMultiprocessor;
  // Memory is slower in short runs, and in a last wave that leaves multiprocessors idle.
  const double idle = waves > 1 ? 1 - 1.0 * plan.parts / (waves * multiprocessors) : 0;
  const double from_memory = weights / plan.row_tiles * (1 + 0.015 / plan.units + 0.15 * idle);
  const double reading =
      std::max((input / plan.BlocksOfInput() + weights) / kFromL2, from_memory / kFromMemory) *
      plan.parts / waves;
  const double summing = 1.13 * width * std::max(plan.kernel.tile_rows, 32) * shape.input_bytes;
  const double issuing = 94.0 / plan.units + (shape.decode_time == 0 ? 0 : 0.32 * summing) +
                         shape.decode_time * width * (1 + 0.56 / plan.groups);
  // They overlap, though not fully.
  double cubes = 0;
  for (const double time : {receiving, reading, summing, issuing}) cubes += time * time * time;
  const int units = plan.steps * plan.units * plan.segments / plan.BlocksOfTile();
  return waves * (units * std::cbrt(cubes) + 4.0 * plan.kernel.tile_rows);
}

// With the longest stages of which enough fit, since each costs a fetching warp's time.
inline std::optional<GemmPlan> StageGemm(const GemmShape& shape, int rows, const GemmKernel& kernel,
                                         int tile_outputs, Pairing pairing) {
  for (const int units : {4, 2, 1}) {
    if (shape.segments > 1 && CeilDiv(shape.units, shape.segments) % units != 0) continue;
    const GemmPlan plan(shape, rows, kernel, tile_outputs, pairing, units);
    if (plan.groups > kernel.most_groups) break;
    // A warpgroup lets go of a stage only once it has the next.
    if (plan.stages >= std::max(rows <= kFewGemmRows ? 3 : 4, 2 * plan.splits)) return plan;
  }
  return std::nullopt;
}

// The narrowest tile that needs no more waves than one of `whole` outputs, where each has `parts`.
// A short product is spread over at most half of the card: it would gain less from more than the
// attention beside it does from finding multiprocessors free.
inline int EvenTileOutputs(const GemmShape& shape, int rows, int whole, int parts,
                           int multiprocessors) {
  constexpr int64_t kShortBytes = 540 << 10;
  const int blocks = parts * CeilDiv(shape.outputs, whole);
  const int waves = CeilDiv(blocks, multiprocessors);
  const int unit_bytes = whole / kStripOutputs * shape.weight_bytes +
                         CeilDiv(rows, parts) * kUnitInputs * shape.input_bytes;
  const bool is_short =
      int64_t{waves} * shape.units * unit_bytes < kShortBytes && blocks > multiprocessors / 8;
  if (is_short && blocks > multiprocessors / 2) return whole;
  const int across =
      std::max((is_short ? multiprocessors / 2 : waves * multiprocessors) / parts, 1);
  const int even = CeilDiv(shape.outputs, across * kStripOutputs) * kStripOutputs;
  return even > whole - kGemmGroupOutputs ? std::min(even, whole) : whole;
}

// In bytes a cycle, of about 1,600 that memory gives.
inline constexpr int kGentlePace = 1200;
inline constexpr int kNextWeightsPace = 1400;
inline constexpr int kFullPace = 1570;
inline constexpr int kHurriedPace = 2650;

inline EarlyReads PaceEarlyReads(const GemmPlan& plan, int blocks, int own_pace,
                                 std::span<const std::byte> next_weights) {
  // Under half of L2.
  constexpr size_t kMostNextBytes = 20 << 20;
  return {.stage_cycles = plan.input_at * blocks / own_pace,
          .piece_cycles = EarlyReads::kPieceBytes * blocks / kNextWeightsPace,
          .next_weights = next_weights.data(),
          .next_pieces = static_cast<int>(std::min(next_weights.size(), kMostNextBytes) /
                                          EarlyReads::kPieceBytes)};
}

// Haste slows the kernels before a product, so it pays only if memory is what bounds the product.
inline EarlyReads ChooseEarlyReads(const GemmPlan& plan, const GemmShape& shape,
                                   int multiprocessors, std::span<const std::byte> next_weights) {
  // Most of so few weights have come by the time that the input has.
  constexpr int64_t kFewBytes = 20 << 20;
  const int64_t bytes = int64_t{shape.outputs} / kStripOutputs * shape.units * shape.weight_bytes;
  const int blocks = std::min(plan.parts, multiprocessors);
  if (shape.decode_time > 0 || bytes <= kFewBytes)
    return PaceEarlyReads(plan, blocks, kGentlePace, next_weights);
  if (shape.outputs <= shape.units * kUnitInputs)
    return PaceEarlyReads(plan, blocks, kFullPace, next_weights);
  // One that widens follows only a norm. Its blocks wait briefly, or beside the last product, which
  // needs the memory more than the next does.
  return PaceEarlyReads(plan, blocks, kHurriedPace, {});
}

// `next_weights` is as in ChainedWeights.
inline GemmPlan ChooseGemmPlan(const GemmShape& shape, int rows, int multiprocessors,
                               std::span<const std::byte> next_weights = {}) {
  std::optional<GemmPlan> best;
  double least = 0;
  const auto consider = [&](const GemmKernel& kernel, int outputs, Pairing pairing) {
    if (pairing == Pairing::kNone && rows >= 32 && multiprocessors > 1 &&
        CeilDiv(shape.outputs, outputs) % 2 == 0) {
      pairing = Pairing::kInput;
    }
    const std::optional<GemmPlan> plan = StageGemm(shape, rows, kernel, outputs, pairing);
    if (!plan) return;
    const double time = GemmTime(*plan, shape, multiprocessors);
    if (best && time >= least) return;
    least = time;
    best = plan;
  };
  for (const GemmKernel& kernel : shape.kernels) {
    for (const Pairing pairing : {Pairing::kNone, Pairing::kTile}) {
      if (pairing == Pairing::kTile && (shape.segments == 1 || kernel.in_turn)) continue;
      const int parts = CeilDiv(rows, kernel.tile_rows) * (pairing == Pairing::kTile ? 2 : 1);
      for (int width = 1; width <= kernel.most_groups; ++width) {
        const int whole = width * kGemmGroupOutputs;
        consider(kernel, whole, pairing);
        consider(kernel, EvenTileOutputs(shape, rows, whole, parts, multiprocessors), pairing);
      }
    }
  }
  if (!best) throw Error("no GEMM kernel has room for that matrix");
  if (rows <= kMostPacedRows)
    best->early = ChooseEarlyReads(*best, shape, multiprocessors, next_weights);
  return *best;
}

// For one tile of one expert, whose matrix `shape` describes. The width is the one that spreads the
// tiles that even routing would give most evenly.
inline GemmPlan ChooseExpertGemmPlan(GemmShape shape, const ExpertRouting& routing, int pairs,
                                     int multiprocessors) {
  const int rows = routing.TileRows(pairs);
  const GemmKernel& kernel = *std::ranges::find_if(shape.kernels, [&](const GemmKernel& one) {
    return ServesExperts(one) && one.tile_rows == rows;
  });
  const double share = ExpertShape{routing.all_experts, routing.choices}.ShareChosenBy(
      static_cast<double>(pairs) / routing.choices);
  const double tiles =
      routing.experts * std::max(share, static_cast<double>(pairs) / routing.all_experts / rows);
  shape.segments = 1;
  std::optional<GemmPlan> best;
  double least = INFINITY;
  for (int outputs = kStripOutputs; outputs <= kernel.most_groups * kGemmGroupOutputs;
       outputs += kStripOutputs) {
    for (const int units : {4, 2, 1}) {
      const GemmPlan plan(shape, rows, kernel, outputs, Pairing::kNone, units);
      if (shape.units % units != 0 || plan.stages < (units > 1 ? 4 : 3)) continue;
      const double waves = std::ceil(tiles * plan.parts / multiprocessors - 1e-6);
      // A tile's time goes to its weights, and to its rows.
      const double time = waves * (outputs + kStripOutputs + rows / 2.0);
      if (time < least) best = plan;
      least = std::min(least, time);
      break;
    }
  }
  if (!best) throw Error("no GEMM kernel has room for those experts");
  // Only an input that is quantized first comes after the lists.
  if (rows <= kFewGemmRows && shape.input_bytes == 1) {
    const int blocks = std::min(static_cast<int>(tiles * best->parts), multiprocessors);
    best->early = PaceEarlyReads(*best, blocks, kGentlePace, {});
  }
  best->early.guessed_stages = std::min(best->steps, CeilDiv(kGuessedBytes, best->input_at));
  return *best;
}

}  // namespace outrider
