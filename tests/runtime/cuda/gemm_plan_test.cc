#include <boost/test/unit_test.hpp>
#include <set>
#include <vector>

#include "kernel_parts/gemm_choice.h"

namespace outrider::test {
namespace {

constexpr GemmKernel kPlainKernels[] = {{8}, {32}, {64}, {128}, {256}};
constexpr GemmKernel kSplittingKernels[] = {
    {8, 4}, {64, 4}, {64, 2, true}, {128, 2, true}, {128, 3}};

// The kernel hangs, or leaves a part out, if any of these fails.
void CheckGemmPlan(const GemmPlan& plan, const GemmShape& shape, int rows) {
  BOOST_REQUIRE(plan.tile_outputs > 0 && plan.tile_outputs % kStripOutputs == 0);
  BOOST_REQUIRE(plan.lines <= plan.kernel.tile_rows && (plan.lines % 8 == 0 || plan.lines == rows));
  BOOST_REQUIRE(plan.row_tiles == CeilDiv(rows, plan.lines));
  const int across = plan.parts / plan.row_tiles / plan.BlocksOfTile();
  BOOST_REQUIRE(across == CeilDiv(shape.outputs, plan.tile_outputs));
  BOOST_REQUIRE(across % plan.BlocksOfInput() == 0);
  BOOST_REQUIRE(plan.groups <= plan.kernel.most_groups);
  BOOST_REQUIRE(plan.stages >= 2 * plan.splits && plan.stages % plan.splits == 0);
  BOOST_REQUIRE(plan.stages <= kMostGemmStages && plan.SharedBytes() <= kHopperSharedBytes);
  BOOST_REQUIRE(plan.stage_bytes % 1024 == 0 && plan.input_at % 1024 == 0);
  // Segments end where the shape says, whatever the rows.
  const int length = plan.steps * plan.units;
  BOOST_REQUIRE(shape.segments == 1 ? length >= shape.units
                                    : length == CeilDiv(shape.units, shape.segments));
}

BOOST_AUTO_TEST_CASE(AGemmsTilesCoverItsResultAndItsStagesFit) {
  const GemmShape decoding = {.weight_bytes = 2048,
                              .scale_bytes = 256,
                              .decode_time = 98,
                              .few_row_bytes = 160 << 10,
                              .kernels = kSplittingKernels};
  std::set<Pairing> pairings;
  for (auto [shape, segments] :
       {std::pair{GemmShape{.input_bytes = 1, .weight_bytes = 2048, .kernels = kPlainKernels}, 1},
        {{.weight_bytes = 4096, .kernels = std::span(kPlainKernels).first(3)}, 1},
        {decoding, 1},
        {decoding, 2},
        {decoding, 4}}) {
    shape.segments = segments;
    for (const auto& [outputs, units] :
         {std::pair{1, 1}, {72, 5}, {211, 33}, {4096, 112}, {4160, 7}, {28672, 32}, {128256, 32}}) {
      shape.outputs = outputs;
      shape.units = units;
      for (int rows = 1; rows < 9000; rows += 1 + rows / 9) {
        for (const int multiprocessors : {1, 114, 132}) {
          const GemmPlan plan = ChooseGemmPlan(shape, rows, multiprocessors);
          CheckGemmPlan(plan, shape, rows);
          pairings.insert(plan.pairing);
        }
      }
    }
  }
  BOOST_TEST(pairings.size() == 3U);
}

BOOST_AUTO_TEST_CASE(OnlyFewRowsReadAheadAndNeverPastTheNextWeights) {
  const GemmShape shape = {
      .outputs = 4096, .units = 32, .weight_bytes = 2048, .kernels = kPlainKernels};
  const std::vector<std::byte> next(3 * EarlyReads::kPieceBytes - 16);
  const EarlyReads few = ChooseGemmPlan(shape, 8, 132, next).early;
  BOOST_TEST((few.next_weights == next.data() && few.next_pieces == 2 && few.stage_cycles > 0));
  const EarlyReads many = ChooseGemmPlan(shape, 256, 132, next).early;
  BOOST_TEST((many.next_pieces == 0 && many.stage_cycles == 0));
}

BOOST_AUTO_TEST_CASE(OnlyAProductThatMemoryBoundsReadsAheadInHaste) {
  const std::vector<std::byte> next(EarlyReads::kPieceBytes);
  const auto check = [&](int outputs, int units, int decode_time, int pace, int next_pieces) {
    const GemmShape shape = {.outputs = outputs,
                             .units = units,
                             .weight_bytes = 2048,
                             .decode_time = decode_time,
                             .kernels = kPlainKernels};
    const GemmPlan plan = ChooseGemmPlan(shape, 1, 132, next);
    BOOST_TEST(plan.early.stage_cycles == plan.input_at * std::min(plan.parts, 132) / pace);
    BOOST_TEST(plan.early.next_pieces == next_pieces);
  };
  check(5120, 16, 0, kGentlePace, 1);
  check(28672, 32, 98, kGentlePace, 1);
  check(4096, 112, 0, kFullPace, 1);
  check(28672, 32, 0, kHurriedPace, 0);
}

}  // namespace
}  // namespace outrider::test
