// A model with recurrent layers gives the same logits however a request gets to a position.
#include <boost/test/unit_test.hpp>

#include "core/engine/prediction.h"
#include "tests/support/cold_drafts.h"
#include "tests/support/same_bits.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

constexpr TinyShape kRecurrent = {.hybrid = true};

struct RecurrentRequests : KnownRequests {
  RecurrentRequests() : KnownRequests(kRecurrent) {}
};

BOOST_AUTO_TEST_SUITE(recurrent_state)

// Each of these six is a fault that other servers have had.

BOOST_FIXTURE_TEST_CASE(APlainStepFollowsAcceptedDrafts, RecurrentRequests) {
  EngineRig rig(kRecurrent);
  WithDrafting(rig, [&](const Request& request, auto history, DraftBuilder& draft) {
    if (history.size() % 3 != 0) Shifted(expected, 0)(request, history, draft);
  }).With("engine { num_speculative_tokens: 4 }");
  BOOST_TEST(Check(rig).accepted_tokens > 100);
}

BOOST_FIXTURE_TEST_CASE(EverySourceOfDraftsCommitsTheState, RecurrentRequests) {
  const std::vector<std::function<void(EngineRig&)>> sources = {
      [](EngineRig& rig) { rig.WithNgram(); },
      [](EngineRig& rig) { rig.WithDraftModel(kRecurrent); },
      [](EngineRig& rig) { rig.WithEagle(kEagle3, "tree {}"); },
      [](EngineRig& rig) { rig.WithMtp(); },
      [&](EngineRig& /*rig*/) {
        for (Request& request : requests)
          request.prediction = std::make_shared<Prediction>(expected.at(request.id).tokens);
      }};
  for (const auto& add : sources) {
    EngineRig rig(kRecurrent);
    add(rig);
    BOOST_TEST(Check(rig).accepted_tokens > 0);
  }
}

BOOST_FIXTURE_TEST_CASE(PlainAndDraftedRowsShareABatch, RecurrentRequests) {
  for (Request& request : requests) {
    if (request.id % 2 == 0) request.max_draft_tokens = 0;
  }
  EngineRig rig(kRecurrent);
  WithDrafting(rig, HiddenPath(expected, 3), 32);
  BOOST_TEST(Check(rig, /*stagger=*/1).accepted_tokens > 50);
}

BOOST_FIXTURE_TEST_CASE(RefusedDraftsLeaveNoTrace, RecurrentRequests) {
  EngineRig rig(kRecurrent);
  WithDrafting(rig, Shifted(expected, 1));
  const SpeculationCounts counts = Check(rig);
  BOOST_TEST(counts.drafted_tokens > 500);
  BOOST_TEST(counts.accepted_tokens == 0);
}

BOOST_FIXTURE_TEST_CASE(TheOwnHeadGetsPrefixHitsAndSpoilsNoLaterRequest, RecurrentRequests) {
  EngineRig rig(kRecurrent);
  const Answers first = rig.WithMtp().Run(requests);
  const Answers again = rig.Run(requests);
  CheckSameBits(again, expected);
  for (const Request& request : requests) {
    const Answer& answer = again.at(request.id);
    BOOST_TEST(answer.cached_tokens > std::ssize(request.prompt) - 2 * kPageTokens);
    BOOST_TEST(answer.speculation.accepted_tokens ==
               first.at(request.id).speculation.accepted_tokens);
  }
}

BOOST_FIXTURE_TEST_CASE(NoBatchChunkOrPreemptionChangesABit, RecurrentRequests) {
  requests = WithLogprobs(MixedRequests(11));
  expected = ColdAnswers(kRecurrent, requests);
  CheckEverySituation(
      requests, expected, [&](EngineRig& rig) { WithDrafting(rig, HiddenPath(expected, 3), 16); },
      kRecurrent);
}

BOOST_AUTO_TEST_CASE(AChatComputesLittleMoreThanEachNewTurn) {
  for (const bool drafts : {false, true}) {
    for (const bool keeps_answers : {false, true}) {
      BOOST_TEST_INFO_SCOPE("drafts " << drafts << ", keeps answers " << keeps_answers);
      EngineRig rig(kRecurrent);
      if (drafts) rig.WithDraftModel(kRecurrent);
      // Three states besides its own.
      rig.With("engine { max_num_seqs: 1 spare_states: 3 }");
      BOOST_TEST(TenTurnChat{kRecurrent}.Run(rig, keeps_answers) <=
                 TenTurnChat::kTurnTokens + kPageTokens + 4);
    }
  }
}

BOOST_AUTO_TEST_CASE(ASharedBeginningIsResumedFromItsThirdUse) {
  std::vector<Request> requests;
  const std::vector<TokenId> system = GreedyRequest(99, 100, 1).prompt;
  for (int id = 0; id < 5; ++id) {
    Request& request = requests.emplace_back(GreedyRequest(id, 60, 5));
    request.prompt.insert(request.prompt.begin(), system.begin(), system.end());
  }
  requests[4].cache_salt = "another tenant";
  requests = WithLogprobs(requests);
  const Answers answers = EngineRig(kRecurrent).RunOneByOne(requests);
  CheckSameBits(answers, ColdAnswers(kRecurrent, requests));
  for (const auto& [id, answer] : answers)
    BOOST_TEST(answer.cached_tokens == (id == 2 || id == 3 ? 96 : 0));
}

// With one spare, they take turns to read their copies, while each admission evicts one.
BOOST_FIXTURE_TEST_CASE(ManyResumeAtOnceWithFewStates, RecurrentRequests) {
  for (const char* slots : {"max_num_seqs: 2", "max_num_seqs: 7", "max_num_seqs: 16"}) {
    EngineRig rig(kRecurrent);
    WithDrafting(rig, HiddenPath(expected, 3), 16)
        .With(std::string("engine { spare_states: 1 ") + slots + "}");
    CheckPlannedMemory(rig);
    for (int round = 0; round < 3; ++round) Check(rig);
  }
}

BOOST_AUTO_TEST_CASE(ARecurrentDraftModelDraftsAsInAColdRun) {
  CheckDraftsEqualAColdRuns([](EngineRig& rig) { rig.WithDraftModel(kRecurrent); });
}

BOOST_FIXTURE_TEST_CASE(ItIsAlwaysRightAsItsOwnDraftModel, RecurrentRequests) {
  EngineRig rig(kRecurrent);
  CheckPlannedMemory(rig.WithDraftModel(kRecurrent));
  for (int round = 0; round < 2; ++round) {
    const SpeculationCounts counts = Check(rig, /*stagger=*/2);
    BOOST_TEST(counts.accepted_tokens == counts.drafted_tokens);
    BOOST_TEST(counts.drafted_tokens > 150);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
