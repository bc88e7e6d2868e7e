// Llama-3.1-70B with an 8B draft on two GPUs, through the server's own plan.
#include <boost/test/unit_test.hpp>

#include "server/setup/assembly/assembly.h"
#include "server/setup/assembly/description.h"
#include "server/setup/assembly/memory_table.h"
#include "tests/server/setup/flags/flag_checks.h"

namespace outrider::test {
namespace {

constexpr MemoryInfo CardOf(size_t mebibytes) {
  return {mebibytes << 20, (mebibytes - 1024) << 20};
}
constexpr MemoryInfo kH100 = CardOf(81'559);
constexpr MemoryInfo kH200 = CardOf(143'771);

struct Planned {
  MemoryPlan plan;
  EngineFacts facts;
};

Planned PlanOn(const std::vector<MemoryInfo>& cards, const std::string& more_flags = "") {
  const Config config =
      Resolve("serve --model " SHAPES "/70b --speculative-model " SHAPES
              "/8b --num-speculative-tokens 5 "
              "--speculative-draft-tensor-parallel-size 1 --tensor-parallel-size 2 "
              "--gpu-memory-utilization 0.92 --dtype bfloat16 --load-format dummy " +
              more_flags)
          .config;
  ModelLibrary models = LibraryFor(config, ShippedPlugins());
  const DeviceSpec spec(DeviceKind::kCuda, DType::kBFloat16);
  Description description(config, {config, ShippedPlugins()}, models, spec,
                          config.model().tensor_parallel_size());
  const MemoryPlan plan = description.Plan(cards);
  const EngineFacts facts = description.Facts(plan);
  for (const std::string& line : DescribeMemory(facts, plan)) BOOST_TEST_MESSAGE(line);
  return {plan, facts};
}

int64_t Bytes(const std::vector<MemoryUse>& uses) {
  size_t bytes = 0;
  for (const MemoryUse& use : uses) bytes += use.weight_bytes + use.buffer_bytes + use.kv_bytes;
  return static_cast<int64_t>(bytes);
}

BOOST_AUTO_TEST_SUITE(rank_planning)

BOOST_AUTO_TEST_CASE(ItFitsTwoH200s) {
  const auto [plan, facts] = PlanOn({kH200, kH200});
  BOOST_TEST(plan.context == 131072);
  BOOST_TEST(Bytes(facts.memory) <= plan.budget_bytes[0]);
  BOOST_TEST(Bytes(facts.memory) > 0.999 * plan.budget_bytes[0]);

  const MemoryUse& first = facts.memory.front();
  const MemoryUse& second = facts.memory_of_other_ranks.front();
  BOOST_TEST((first.weight_bytes + second.weight_bytes) / 2e9 == 70.55,
             boost::test_tools::tolerance(0.001));
  BOOST_TEST(second.kv_bytes / plan.page_count / kPageTokens == 160U << 10);
  BOOST_TEST(facts.memory.back().weight_bytes / 2e9 == 8.03, boost::test_tools::tolerance(0.001));
  BOOST_TEST(Bytes({facts.memory_of_other_ranks.back()}) == 0);
}

BOOST_AUTO_TEST_CASE(TwoH100sAreRefusedAndInt8FitsThem) {
  CheckError([] { PlanOn({kH100, kH100}); },
             {"on rank 0 of 2", "does not fit", "--quantization int8"});
  const auto [plan, facts] = PlanOn({kH100, kH100}, "--quantization int8");
  BOOST_TEST(plan.context > 32768);
  BOOST_TEST(Bytes(facts.memory) <= plan.budget_bytes[0]);
}

BOOST_AUTO_TEST_CASE(ASpreadDraftLeavesMoreRoom) {
  BOOST_TEST(PlanOn({kH200, kH200}, "-spec-draft-tp 2").facts.pages >
             1.3 * PlanOn({kH200, kH200}).facts.pages);
}

BOOST_AUTO_TEST_CASE(TheFullestRankDecides) {
  const auto [plan, facts] = PlanOn({kH200, kH100});
  BOOST_TEST(facts.pages < PlanOn({kH200, kH200}).facts.pages / 4);
  BOOST_TEST(Bytes(facts.memory_of_other_ranks) <= plan.budget_bytes[1]);
  CheckError([] { PlanOn({kH200, kH100}, "--max-model-len 128K"); }, {"on rank 1 of 2"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
