// Windows give their pages back, and no request loses a key that it needs.
#include <boost/test/unit_test.hpp>

#include "tests/support/cold_drafts.h"
#include "tests/support/same_bits.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

// The window ends inside a page.
constexpr TinyShape kWindowed = {.layers = 4, .window = 21};
constexpr const char* kTightPool = "engine { kv_pages: 26 max_num_batched_tokens: 64 }";

// As under a scheduler that does not count on returned pages.
EngineRig& KeepingAll(EngineRig& rig) {
  SchedulerFactory factory = rig.plugins.Find<SchedulerFactory>(rig.config.scheduler(), "test");
  factory.options_type = "test.NotCounting";
  factory.counts_returned_pages = false;
  factory.create = [create = factory.create, options = rig.config.scheduler()](
                       const auto& /*own*/, const HostContext& context) {
    return create(options, context);
  };
  rig.plugins.Add(factory, "the test");
  rig.config.mutable_scheduler()->set_type_url("type.googleapis.com/test.NotCounting");
  return rig;
}

struct WindowedRequests : KnownRequests {
  WindowedRequests() : KnownRequests(kWindowed) {}
};

BOOST_AUTO_TEST_SUITE(windows)

BOOST_FIXTURE_TEST_CASE(GivingPagesBackChangesNoBit, WindowedRequests) {
  EngineRig keeping(kWindowed);
  BOOST_TEST(KeepingAll(keeping).Facts().windows.parts == 0);
  Check(keeping);
  EngineRig giving(kWindowed);
  BOOST_TEST(giving.Facts().windows.parts == 3);
  CheckPlannedMemory(giving);
}

BOOST_FIXTURE_TEST_CASE(NorDoTreesThatAreDeeperThanTheWindow, WindowedRequests) {
  EngineRig rig(kWindowed);
  WithDrafting(rig, HiddenPath(expected, 30), kMaxDraftNodes)
      .With("engine { num_speculative_tokens: 40 kv_pages: 26 }");
  BOOST_TEST(Check(rig, /*stagger=*/1).accepted_tokens > 100);
}

BOOST_FIXTURE_TEST_CASE(NorRefusedDrafts, WindowedRequests) {
  EngineRig rig(kWindowed);
  WithDrafting(rig, Shifted(expected, 1)).With("engine { num_speculative_tokens: 40 }");
  const SpeculationCounts counts = Check(rig);
  BOOST_TEST(counts.drafted_tokens > 500);
  BOOST_TEST(counts.accepted_tokens == 0);
}

// Pages pass between layers of both types, in which each other's bits may be NaN.
BOOST_AUTO_TEST_CASE(NorAMixOfFp8AndFloats) {
  const std::vector<Request> requests = WithLogprobs(MixedRequests(11));
  const char* mixed =
      "engine { kv_cache_dtype: FP8 } model { kv_cache_dtype_skip_layers: ['1', '3'] }";
  EngineRig plain(kWindowed);
  const Answers expected = KeepingAll(plain).With(mixed).RunOneByOne(requests);
  EngineRig rig(kWindowed);
  WithDrafting(rig, HiddenPath(expected, 3), 16).With(mixed).With("engine { kv_pages: 26 }");
  BOOST_TEST(rig.Facts().windows.parts > 0);
  for (int round = 0; round < 2; ++round) CheckSameBits(rig.Run(requests, round), expected);
}

BOOST_AUTO_TEST_CASE(APoolServesRequestsThatAreLongerThanItHolds) {
  const std::vector<Request> requests = WithLogprobs(
      {GreedyRequest(0, 1000, 24), GreedyRequest(1, 20, 900), GreedyRequest(2, 700, 100)});
  const Answers expected = ColdAnswers(kWindowed, requests);
  for (const bool adapts : {false, true}) {
    EngineRig rig(kWindowed);
    if (adapts) rig.WithAdaptive();
    BOOST_TEST(rig.WithNgram().With(kTightPool).Facts().limits.pass.context == 1024);
    CheckSameBits(rig.Run(requests), expected);
    BOOST_TEST(rig.Start().Stats().preemptions > 0);
    CheckSameBits(rig.RunOneByOne({requests[0], requests[0]}), {*expected.begin()});
  }
  EngineRig keeping(kWindowed);
  BOOST_TEST(KeepingAll(keeping).With(kTightPool).Facts().limits.pass.context == 26 * kPageTokens);
}

BOOST_AUTO_TEST_CASE(AChatsNextTurnHitsInAPoolThatCouldNotHoldIt) {
  for (const bool keeps_answers : {true, false}) {
    EngineRig rig(kWindowed);
    rig.WithEagle(kEagle3).With("engine { kv_pages: 34 max_num_batched_tokens: 64 }");
    BOOST_TEST(TenTurnChat{kWindowed}.Run(rig, keeps_answers) <=
               TenTurnChat::kTurnTokens + kPageTokens + 1);
  }
}

BOOST_AUTO_TEST_CASE(ASharedPrefixHitsOnceItsWindowWasMissed) {
  const Request shared = GreedyRequest(0, 200, 1);
  std::vector<Request> requests;
  for (RequestId id = 1; id <= 4; ++id) {
    Request& request = requests.emplace_back(GreedyRequest(id, 500, 4));
    request.prompt.insert(request.prompt.begin(), shared.prompt.begin(), shared.prompt.end());
  }
  requests = WithLogprobs(requests);
  EngineRig rig(kWindowed);
  const Answers answers =
      rig.With("engine { kv_pages: 30 max_num_batched_tokens: 64 }").RunOneByOne(requests);
  CheckSameBits(answers, ColdAnswers(kWindowed, requests));
  BOOST_TEST(answers.at(2).cached_tokens == 0);
  BOOST_TEST(answers.at(3).cached_tokens == 192);
  BOOST_TEST(answers.at(4).cached_tokens == 192);
}

BOOST_FIXTURE_TEST_CASE(TheAssistantChangesNoBit, WindowedRequests) {
  requests = WithLogprobs(MixedRequests(11));
  expected = ColdAnswers(kWindowed, requests);
  const auto add = [](EngineRig& rig) { rig.WithAssistant(kWindowed, "tree {}"); };
  BOOST_TEST(CheckEverySituation(requests, expected, add, kWindowed).accepted_tokens > 0);
  EngineRig rig(kWindowed);
  CheckPlannedMemory(rig.WithAssistant(kWindowed));
  BOOST_TEST(rig.Facts().memory.back().kv_bytes == 0U);
}

BOOST_AUTO_TEST_CASE(ItsDraftsAreThoseOfAColdRun) {
  for (const char* options : {"", "tree { nodes: 7 width: 2 }"})
    CheckDraftsEqualAColdRuns([&](EngineRig& rig) { rig.WithAssistant(kWindowed, options); },
                              kWindowed);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
