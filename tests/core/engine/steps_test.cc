// What each step does and reports: its rows, its drafts' lengths, and progress for all that decode.
#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <set>
#include <utility>

#include "tests/support/engine_rig.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

using Ids = std::vector<RequestId>;

// For EngineRig::after_step: a request that has begun its answer must get tokens in every step.
class StallWatch {
 public:
  void operator()(Engine& /*engine*/, std::span<const Progress> progress) {
    for (const Progress& one : progress) answering_.erase(one.id);
    BOOST_REQUIRE(answering_.empty());
    for (const Progress& one : progress) {
      if (!one.end) answering_.insert(one.id);
    }
  }

 private:
  std::set<RequestId> answering_;
};

BOOST_AUTO_TEST_SUITE(steps)

BOOST_AUTO_TEST_CASE(DraftsShortenAndStopAsLoadRisesAndResumeAsItFalls) {
  // One long answer, and a burst that comes and goes beside it.
  std::vector<Request> requests = {GreedyRequest(0, 30, 200)};
  for (int id = 1; id <= 5; ++id) requests.push_back(GreedyRequest(id, 10, 60 + 6 * id));
  const Answers expected = EngineRig().Run(requests);
  EngineRig itself;
  EngineRig trees;
  WithDrafting(trees, HiddenPath(expected, 5), kMaxDraftNodes);
  for (EngineRig* rig : {&itself.WithDraftModel({}), &trees}) {
    // The first entry is above the server's own limit of 5, which it cannot raise.
    rig->With(R"(engine { draft_limits { from_running_requests: 1 max_draft_tokens: 9 }
                          draft_limits { from_running_requests: 3 max_draft_tokens: 2 }
                          draft_limits { from_running_requests: 5 max_draft_tokens: 0 } })");
    const std::vector<int> depth_by_load = {0, 5, 5, 2, 2, 0, 0};
    int running = 0;
    std::vector<int> depths;
    rig->after_step = [&](Engine& engine, std::span<const Progress> progress) {
      const int depth = depth_by_load.at(std::exchange(running, engine.Stats().running));
      for (const Progress& one : progress) {
        if (depth == 0) BOOST_TEST(one.draft.proposed == 0);
        if (one.id != 0 || one.end) continue;
        BOOST_TEST(one.draft.accepted == depth);
        if (depths.empty() || depths.back() != depth) depths.push_back(depth);
      }
    };
    CheckSameTokens(rig->Run(requests, 2), expected);
    BOOST_TEST(depths == (std::vector{0, 5, 2, 0, 2, 5}), boost::test_tools::per_element());
  }
}

BOOST_AUTO_TEST_CASE(AShortAnswerCountsOnlyTheDraftThatItHasRoomFor) {
  EngineRig rig;
  Engine& engine = rig.With("engine { num_speculative_tokens: 8 }").WithDraftModel({}).Start();
  engine.Add(GreedyRequest(7, 20, 3));
  BOOST_TEST(engine.Step().at(0).draft.proposer == -1);
  BOOST_TEST(engine.LastStep().rows == 20);
  BOOST_TEST(engine.LastStep().admitted == Ids{7});

  const Progress last = engine.Step().at(0);
  BOOST_TEST(last.tokens.size() == 2U);
  BOOST_TEST(last.draft.proposer == 0);
  BOOST_TEST(last.draft.proposed == 1);
  BOOST_TEST(last.draft.accepted == 1);
  const StepSummary step = engine.LastStep();
  BOOST_TEST(step.rows == 2);
  BOOST_TEST(step.admitted.empty());
  BOOST_TEST(std::min({step.times.propose_seconds, step.times.score_seconds,
                       step.times.verify_seconds}) > 0);

  BOOST_TEST(engine.Step().empty());
  BOOST_TEST(engine.LastStep().rows == 0);
}

BOOST_AUTO_TEST_CASE(NothingIsCountedWhereNoNgramMatches) {
  Request request = GreedyRequest(0, 8, 20);
  request.prompt = {0, 1, 2, 3, 4, 5, 6, 7};
  request.sampling.repetition_penalty = 1000;
  const Answer answer = EngineRig().WithNgram().RunOne(request);
  BOOST_TEST(answer.tokens.size() == 20U);
  BOOST_TEST(answer.speculation.steps == 0);
  BOOST_TEST(answer.speculation.drafted_tokens == 0);
}

BOOST_AUTO_TEST_CASE(EveryRowIsReported) {
  const std::vector<Request> requests = MixedRequests(12);
  EngineRig rig;
  int64_t rows = 0;
  rig.after_step = [&](Engine& engine, std::span<const Progress> progress) {
    rows += engine.LastStep().rows;
    for (const Progress& one : progress) rows -= 1 + one.draft.verified;
  };
  BOOST_TEST(Total(rig.WithNgram().Run(requests, 1)).drafted_tokens > 0);
  for (const Request& request : requests) rows -= std::ssize(request.prompt) - 1;
  BOOST_TEST(rows == 0);
}

BOOST_AUTO_TEST_CASE(EveryAdmissionIsReportedAlsoAfterPreemption) {
  const std::vector<Request> requests = MixedRequests(12);
  EngineRig rig;
  std::multiset<RequestId> admitted;
  rig.after_step = [&](Engine& engine, std::span<const Progress> progress) {
    admitted.insert(engine.LastStep().admitted.begin(), engine.LastStep().admitted.end());
    for (const Progress& one : progress) BOOST_REQUIRE(admitted.contains(one.id));
  };
  rig.With("engine { kv_pages: 24 }").Run(requests);
  const int64_t preemptions = rig.Start().Stats().preemptions;
  BOOST_TEST(preemptions > 0);
  BOOST_TEST(std::ssize(admitted) == std::ssize(requests) + preemptions);
}

BOOST_AUTO_TEST_CASE(ALongPromptTakesOnlyTheRowsThatDraftsLeave) {
  constexpr int kStreams = 32;
  std::vector<Request> requests;
  requests.reserve(kStreams + 1);
  for (int id = 0; id < kStreams; ++id) requests.push_back(GreedyRequest(id, 7, 60));
  requests.push_back(GreedyRequest(kStreams, 600, 4));
  const Answers expected = EngineRig().Run(requests);

  EngineRig rig;
  WithDrafting(rig.With("engine { max_num_seqs: 33 }"), Shifted(expected, 0));
  std::vector<int> chunks;
  StallWatch watch;
  rig.after_step = [&](Engine& engine, std::span<const Progress> progress) {
    watch(engine, progress);
    int rows = engine.LastStep().rows;
    for (const Progress& one : progress) rows -= 1 + one.draft.verified;
    chunks.push_back(rows);
  };
  CheckSameTokens(rig.Run(requests), expected);
  for (const int step : {1, 2, 3, 4, 5}) BOOST_TEST(chunks.at(step) == 256 - kStreams * 6);
}

BOOST_AUTO_TEST_CASE(EveryStepCommitsATokenThoughDraftsOnlyPartlyMatch) {
  std::vector<Request> requests;
  for (const RequestId id : {0, 1, 2}) requests.push_back(GreedyRequest(id, 50, 400));
  EngineRig rig;
  StallWatch watch;
  int partly = 0;
  int refused = 0;
  rig.after_step = [&](Engine& engine, std::span<const Progress> progress) {
    watch(engine, progress);
    for (const Progress& one : progress) {
      if (one.draft.accepted < one.draft.verified) ++(one.draft.accepted > 0 ? partly : refused);
    }
  };
  CheckSameTokens(rig.WithNgram().Run(requests), EngineRig().Run(requests));
  BOOST_TEST(partly > 10);
  BOOST_TEST(refused > 10);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
