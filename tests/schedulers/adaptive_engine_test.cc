// The adaptive scheduler in the real engine. What it chooses depends on the clock, so its policy is
// tested in adaptive_test.cc.
#include <fmt/core.h>

#include <boost/test/unit_test.hpp>
#include <cmath>

#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

BOOST_AUTO_TEST_SUITE(adaptive)

BOOST_AUTO_TEST_CASE(AnswersAreTheSameWhateverItChooses) {
  std::vector<Request> requests = MixedRequests(11);
  const Answers expected = EngineRig().Run(requests);
  requests[2].fixed_drafts = true;
  requests[3].max_draft_tokens = 0;
  // Probes that may take all the time make it draft, although nothing pays with so small a target.
  const std::string options = "calibration_seconds: 0.02 probe_share: 1";
  CheckEverySituation(requests, expected, [&](EngineRig& rig) {
    rig.WithAdaptive(options)
        .WithNgram("min_length: 2")
        .WithDraftModel({.hidden = 64, .layers = 1});
  });
  CheckEverySituation(requests, expected, [&](EngineRig& rig) {
    rig.WithAdaptive(options).WithEagle(kEagle3, "tree {}");
  });
}

// With so small a margin the head is spared most requests, whose shared pages are then replayed.
BOOST_AUTO_TEST_CASE(AnswersAreTheSameWhereverItSparesAHead) {
  std::vector<Request> requests = MixedRequests(22);
  for (size_t i = 1; i < requests.size(); ++i)
    requests[i].prompt.insert(requests[i].prompt.begin(), 100, 5);
  const Answers expected = EngineRig().Run(requests);
  requests[18].fixed_drafts = true;
  EngineRig rig;
  rig.With("engine { max_num_seqs: 16 }")
      .WithAdaptive("calibration_seconds: 0.2 probe_share: 1 slowdown_margin: 0.001")
      .WithEagle(kEagle3);
  const Answers answers = rig.Run(requests, 3);
  CheckSameTokens(answers, expected);
  BOOST_TEST(answers.at(18).cached_tokens >= 96);
  BOOST_TEST(answers.at(18).speculation.drafted_tokens > 0);
  BOOST_TEST(rig.Start().Stats().proposer_faults == 0);
}

BOOST_AUTO_TEST_CASE(ALeadersTreeMayHaveFewerNodesThanTheDraftLength) {
  const std::vector<Request> requests = {GreedyRequest(0, 40, 30)};
  EngineRig rig;
  rig.WithAdaptive("calibration_seconds: 0.02 probe_share: 1")
      .WithEagle(kEagle3, "tree { nodes: 3 }")
      .WithNgram("max_model_len: 16");
  CheckSameTokens(rig.Run(requests), EngineRig().Run(requests));
}

BOOST_AUTO_TEST_CASE(FixedRequestsDraftAsUnderFcfs) {
  std::vector<Request> requests = MixedRequests(8);
  for (Request& request : requests) request.fixed_drafts = true;
  const std::string limit = "engine { draft_limits { from_running_requests: 6 } }";
  const Answers fcfs = EngineRig().With(limit).WithEagle(kEagle3).Run(requests, 3);
  for (const auto& [id, answer] :
       EngineRig().With(limit).WithAdaptive().WithEagle(kEagle3).Run(requests, 3)) {
    BOOST_TEST(answer.speculation.drafted_tokens == fcfs.at(id).speculation.drafted_tokens);
    BOOST_TEST(answer.speculation.accepted_tokens == fcfs.at(id).speculation.accepted_tokens);
  }
  BOOST_TEST(Total(fcfs).accepted_tokens > 0);
}

BOOST_AUTO_TEST_CASE(ARequestThatArrivesWhileProposersWorkJoinsTheirStep) {
  std::vector<Request> requests = MixedRequests(8);
  const Answers expected = EngineRig().Run(requests);
  requests[0].fixed_drafts = true;
  for (const char* limits : {"", "kv_pages: 24", "max_num_seqs: 3 max_num_batched_tokens: 40"}) {
    for (const bool adaptive : {false, true}) {
      BOOST_TEST_INFO_SCOPE(limits);
      EngineRig rig;
      rig.With(fmt::format("engine {{ {} }}", limits)).WithDraftModel({.hidden = 64, .layers = 1});
      Engine& engine = (adaptive ? rig.WithAdaptive() : rig).Start();
      engine.Add(requests[0]);
      std::map<RequestId, std::vector<TokenId>> tokens;
      size_t added = 1;
      const auto take_arrivals = [&] {
        if (added < requests.size()) engine.Add(requests[added++]);
      };
      for (int step = 1; engine.HasWork(); ++step) {
        for (const Progress& progress : engine.Step(take_arrivals)) {
          std::ranges::copy(progress.tokens, std::back_inserter(tokens[progress.id]));
        }
        if (step == 2) BOOST_TEST(engine.LastStep().admitted == std::vector<RequestId>{1});
      }
      BOOST_TEST(tokens.size() == requests.size());
      for (const auto& [id, answer] : tokens) BOOST_TEST(answer == expected.at(id).tokens);
    }
  }
}

BOOST_AUTO_TEST_CASE(ItStartsWithinAnyLimits) {
  const Request request = GreedyRequest(0, 1, 12);
  for (const char* limits :
       {"max_model_len: 2", "max_model_len: 3", "max_model_len: 5", "kv_pages: 1", "kv_pages: 2",
        "max_num_seqs: 1 max_num_batched_tokens: 1", "max_num_seqs: 2 max_num_batched_tokens: 3",
        "max_num_seqs: 1 max_num_batched_tokens: 700", "num_speculative_tokens: 63"}) {
    BOOST_TEST_INFO_SCOPE(limits);
    const std::string engine = fmt::format("engine {{ {} }}", limits);
    EngineRig rig;
    rig.With(engine)
        .WithAdaptive("calibration_seconds: 0.2")
        .WithDraftModel({.hidden = 64, .layers = 1});
    CheckSameTokens(rig.Run({request}), EngineRig().With(engine).Run({request}));
    BOOST_TEST(std::isfinite(rig.Start().Stats().scheduler.speedup.value_or(NAN)));
  }
}

BOOST_AUTO_TEST_CASE(BadOptionsAreRefusedByName) {
  for (const std::string field : {"slowdown_margin", "probe_share", "calibration_seconds"}) {
    CheckError([&] { EngineRig().WithAdaptive(field + ": -1").Start(); }, {field, "-1"});
    CheckError([&] { EngineRig().WithAdaptive(field + ": nan").Start(); }, {field, "nan"});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
