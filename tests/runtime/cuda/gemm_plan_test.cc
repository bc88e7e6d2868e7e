#include "kernel_parts/gemm_plan.h"

#include <boost/test/unit_test.hpp>

namespace outrider::test {
namespace {

// The kernel hangs, or leaves a part out, if any of these fails.
BOOST_AUTO_TEST_CASE(AGemmsTilesCoverItsResultAndItsStagesFit) {
  int in_pairs = 0;
  for (GemmShape shape :
       {GemmShape{.input_bytes = 1, .weight_bytes = 8192},
        {.weight_bytes = 9216, .decode_time = 480, .least_tile_rows = 64, .most_tile_rows = 128},
        {.weight_bytes = 16384, .least_tile_rows = 32, .most_tile_rows = 64}}) {
    shape.steps = 32;
    for (const int outputs : {1, 72, 211, 4096, 4160, 28672, 128256}) {
      shape.outputs = outputs;
      for (int rows = 1; rows < 9000; rows += 1 + rows / 9) {
        const GemmPlan plan = GemmPlan::Choose(shape, rows, 132);
        BOOST_REQUIRE(plan.lines % 8 == 0 && plan.lines <= plan.tile_rows);
        BOOST_REQUIRE(plan.row_tiles == CeilDiv(rows, plan.lines));
        const int across = plan.tiles / plan.row_tiles;
        BOOST_REQUIRE(across == CeilDiv(outputs, plan.groups * kGemmGroupOutputs));
        BOOST_REQUIRE(across % plan.blocks == 0);
        BOOST_REQUIRE(plan.stages >= 2 && plan.stages * plan.stage_bytes <= kGemmRingBytes);
        BOOST_REQUIRE(plan.stage_bytes % 1024 == 0 && plan.input_bytes % 1024 == 0);
        in_pairs += plan.blocks - 1;
      }
    }
  }
  BOOST_TEST(in_pairs > 0);
}

}  // namespace
}  // namespace outrider::test
