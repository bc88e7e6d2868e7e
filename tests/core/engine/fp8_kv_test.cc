// The whole engine with its KV in FP8.
#include <boost/test/unit_test.hpp>

#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

constexpr const char* kFp8Kv = "engine { kv_cache_dtype: FP8 }";

// Checks the plan against what is allocated, and the share of each owner's layers that it has in
// FP8: the target's, and then each proposer's.
void CheckSharesInFp8(EngineRig& rig, const std::vector<double>& expected) {
  CheckPlannedMemory(rig);
  std::vector<MemoryUse> owners = rig.Facts().memory;
  std::erase_if(owners, [](const MemoryUse& use) { return use.owner == "engine"; });
  BOOST_TEST_REQUIRE(owners.size() == expected.size());
  const auto wide = static_cast<double>(SizeOf(rig.GetDevice().ActivationType()));
  const double layer_elements = (rig.Facts().pages + 1.0) * kPageTokens * 2 * 2 * 64;
  for (size_t i = 0; i < owners.size(); ++i) {
    const int layers = owners[i].owner == "eagle" ? 1 : TinyShape().layers;
    BOOST_TEST(static_cast<double>(owners[i].kv_bytes) ==
               layers * layer_elements * (expected[i] + (1 - expected[i]) * wide));
  }
}

BOOST_AUTO_TEST_SUITE(fp8_kv)

BOOST_AUTO_TEST_CASE(TheAnswerIsTheSameWithAnyDraftInAnyBatch) {
  const std::vector<Request> requests = MixedRequests(8);
  const Answers expected = EngineRig().With(kFp8Kv).RunOneByOne(requests);
  const SpeculationCounts twin = CheckEverySituation(
      requests, expected, [](EngineRig& rig) { rig.With(kFp8Kv).WithDraftModel({}); });
  BOOST_TEST((twin.drafted_tokens > 0 && twin.accepted_tokens == twin.drafted_tokens));
  const SpeculationCounts trees = CheckEverySituation(requests, expected, [&](EngineRig& rig) {
    WithDrafting(rig.With(kFp8Kv), HiddenPath(expected, 3), kMaxDraftNodes);
  });
  BOOST_TEST(trees.accepted_tokens > 0);
  CheckSameTokens(EngineRig().With(kFp8Kv).WithEagle(kEagle3, "tree {}").Run(requests), expected);
}

BOOST_AUTO_TEST_CASE(ACachedPrefixGivesTheColdAnswer) {
  Request request = GreedyRequest(0, 70, 12);
  request.top_logprobs = 3;
  EngineRig rig;
  const Answer cold = rig.With(kFp8Kv).RunOne(request);
  const Answer cached = rig.RunOne(request);
  BOOST_TEST(cached.cached_tokens == 64);
  BOOST_TEST(SameLogprobs(cached.logprobs, cold.logprobs));
  BOOST_TEST(!SameLogprobs(EngineRig().RunOne(request).logprobs, cold.logprobs));
}

BOOST_AUTO_TEST_CASE(ProposersFollowTheTargetAndThePlanFollowsAll) {
  CheckSharesInFp8(EngineRig().With(kFp8Kv).WithDraftModel({}).WithEagle(""), {1, 1, 1});
  CheckSharesInFp8(EngineRig().With(kFp8Kv).WithDraftModel({}, "model { kv_cache_dtype: AUTO }"),
                   {1, 0});
  CheckSharesInFp8(EngineRig().With(kFp8Kv).WithEagle("", "model { kv_cache_dtype: BFLOAT16 }"),
                   {1, 0});
  CheckSharesInFp8(EngineRig().WithDraftModel({}, "model { kv_cache_dtype: FP8 }"), {0, 1});
  CheckSharesInFp8(EngineRig().With(kFp8Kv).With("model { kv_cache_dtype_skip_layers: '1' }"),
                   {0.5});
}

BOOST_AUTO_TEST_CASE(MistakesAreRefusedByName) {
  const auto refused = [](const std::string& fields, std::string_view part) {
    CheckError([&] { EngineRig().With(kFp8Kv).With(fields).Start(); }, {part});
  };
  refused("engine { dtype: FP8 }", "dtype cannot be fp8");
  refused("model { kv_cache_dtype_skip_layers: '2' }", "its layers are 0 to 1");
  refused("model { kv_cache_dtype_skip_layers: '0,1' }", "not '0,1'");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
