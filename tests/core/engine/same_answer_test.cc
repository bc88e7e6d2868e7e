// Greedy and seeded answers do not depend on the proposer, the batch, chunking or preemption.
#include <boost/test/unit_test.hpp>

#include "tests/support/engine_rig.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

constexpr TinyShape kTarget;
constexpr TinyShape kOtherModel = {.hidden = 64, .layers = 1};

struct Plain {
  std::vector<Request> requests = MixedRequests(22);
  Answers expected = EngineRig().RunOneByOne(requests);

  SpeculationCounts CheckEverySituation(const std::function<void(EngineRig&)>& add_proposer) const {
    return test::CheckEverySituation(requests, expected, add_proposer);
  }
};

BOOST_AUTO_TEST_SUITE(same_answer)

BOOST_FIXTURE_TEST_CASE(WithNoProposer, Plain) {
  BOOST_TEST(CheckEverySituation([](EngineRig&) {}).drafted_tokens == 0);
}

BOOST_FIXTURE_TEST_CASE(WithNgram, Plain) {
  const SpeculationCounts counts = CheckEverySituation([](EngineRig& rig) { rig.WithNgram(); });
  BOOST_TEST(counts.accepted_tokens > 0);
  BOOST_TEST(counts.accepted_tokens < counts.drafted_tokens);
}

BOOST_FIXTURE_TEST_CASE(WithAnUnrelatedDraftModel, Plain) {
  const SpeculationCounts counts =
      CheckEverySituation([](EngineRig& rig) { rig.WithDraftModel(kOtherModel); });
  BOOST_TEST(counts.accepted_tokens > 0);
  BOOST_TEST(counts.accepted_tokens < counts.drafted_tokens);
}

BOOST_FIXTURE_TEST_CASE(WithTheTargetDraftingForItself, Plain) {
  // The classic test is switched on, and must leave greedy and seeded requests alone.
  const SpeculationCounts counts = CheckEverySituation(
      [](EngineRig& rig) { rig.WithDraftModel(kTarget, "sampling: INDEPENDENT"); });
  BOOST_TEST(counts.drafted_tokens > 1000);
  BOOST_TEST(counts.accepted_tokens == counts.drafted_tokens);
}

BOOST_FIXTURE_TEST_CASE(WithNgramThenADraftModel, Plain) {
  const SpeculationCounts counts = CheckEverySituation(
      [](EngineRig& rig) { rig.WithNgram("min_length: 2").WithDraftModel(kTarget); });
  BOOST_TEST(counts.accepted_tokens > 1000);
  BOOST_TEST(counts.accepted_tokens < counts.drafted_tokens);
}

BOOST_FIXTURE_TEST_CASE(WithAnAlwaysWrongProposer, Plain) {
  const SpeculationCounts counts =
      CheckEverySituation([&](EngineRig& rig) { WithDrafting(rig, Shifted(expected, 1)); });
  BOOST_TEST(counts.drafted_tokens > 1000);
  BOOST_TEST(counts.accepted_tokens == 0);
}

BOOST_FIXTURE_TEST_CASE(WithTrees, Plain) {
  const SpeculationCounts counts = CheckEverySituation(
      [&](EngineRig& rig) { WithDrafting(rig, HiddenPath(expected, 3), kMaxDraftNodes); });
  BOOST_TEST(counts.accepted_tokens > 1000);
}

BOOST_FIXTURE_TEST_CASE(ATreeIsAcceptedAlongItsRightPathAndNoFurther, Plain) {
  for (const int right : {0, 1, 4}) {
    EngineRig rig;
    WithDrafting(rig.With("engine { num_speculative_tokens: 8 }"), HiddenPath(expected, right),
                 kMaxDraftNodes);
    for (const Request& request : requests) {
      const Answer answer = rig.RunOne(request);
      BOOST_TEST(answer.tokens == expected.at(request.id).tokens);
      // After the first token, each step gives the right nodes and one more.
      const int steps = CeilDiv(request.max_tokens - 1, right + 1);
      BOOST_TEST(answer.speculation.accepted_tokens == request.max_tokens - 1 - steps);
    }
  }
}

BOOST_AUTO_TEST_CASE(ForEveryShortPromptAloneAndInEqualGroups) {
  EngineRig plain;
  EngineRig drafting;
  drafting.WithDraftModel(kTarget);
  for (int length = 1; length <= 13; ++length) {
    std::vector<Request> requests;
    requests.reserve(length);
    for (int id = 0; id < length; ++id) requests.push_back(GreedyRequest(id, length, 12));
    CheckSameTokens(drafting.Run(requests), plain.RunOneByOne(requests));
  }
}

BOOST_AUTO_TEST_CASE(SeedsMatterAndUnseededRequestsDiffer) {
  EngineRig rig;
  Request request = GreedyRequest(0, 8, 24);
  request.sampling.temperature = 1;
  BOOST_TEST(rig.RunOne(request).tokens != rig.RunOne(request).tokens);
  request.seeded = true;
  const Answer first = rig.RunOne(request);
  BOOST_TEST(EngineRig().With("engine { seed: 2 }").RunOne(request).tokens == first.tokens);
  ++request.sampling.seed;
  BOOST_TEST(rig.RunOne(request).tokens != first.tokens);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
