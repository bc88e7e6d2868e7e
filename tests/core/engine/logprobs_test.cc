#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <set>

#include "tests/support/engine_rig.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

// A text that the model wrote, from its second token on, with the logprobs that came with it.
struct WrittenText {
  explicit WrittenText(int length = 300) {
    Request request = GreedyRequest(0, 1, length - 1);
    request.sampling.temperature = 1;
    request.top_logprobs = kTop;
    const Answer answer = EngineRig().RunOne(request);
    tokens = request.prompt;
    tokens.insert(tokens.end(), answer.tokens.begin(), answer.tokens.end());
    logprobs = answer.logprobs;
  }

  // Has the request score the text's beginning, in place of a prompt of the same length.
  Request Scoring(Request request) const {
    std::copy_n(tokens.begin(), request.prompt.size(), request.prompt.begin());
    request.prompt_logprobs = kTop;
    return request;
  }
  void CheckScored(const Request& request, const Answer& answer) const {
    BOOST_TEST(
        SameLogprobs(answer.prompt_logprobs, std::span(logprobs).first(request.prompt.size() - 1)),
        "the prompt logprobs of request " << request.id << " differ");
  }

  static constexpr int kTop = 3;
  std::vector<TokenId> tokens;
  std::vector<TokenLogprobs> logprobs;
};

BOOST_AUTO_TEST_SUITE(logprobs_and_penalties)

BOOST_AUTO_TEST_CASE(LogprobsAreTheSameWhetherATokenWasDraftedOrNot) {
  std::vector<Request> requests = MixedRequests(12);
  for (Request& request : requests) {
    if (request.id % 5 != 3) request.top_logprobs = request.id % 4;
    if (request.id % 2 == 1) request.stop_tokens = {1, 2, 3, 4};
  }
  const Answers expected = EngineRig().RunOneByOne(requests);
  EngineRig chains;
  EngineRig trees;
  WithDrafting(trees, HiddenPath(expected, 3), 16);
  for (const Answers& answers : {chains.WithDraftModel({}).Run(requests), trees.Run(requests)}) {
    CheckSameTokens(answers, expected);
    BOOST_TEST(Total(answers).accepted_tokens > 50);
    for (const Request& request : requests) {
      const Answer& answer = answers.at(request.id);
      BOOST_REQUIRE(answer.logprobs.size() == (request.top_logprobs ? answer.tokens.size() : 0));
      BOOST_TEST(SameLogprobs(answer.logprobs, expected.at(request.id).logprobs));
      for (size_t i = 0; i < answer.logprobs.size(); ++i) {
        BOOST_TEST(answer.logprobs[i].chosen.token == answer.tokens[i]);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(LogprobsComeFromTheRawLogits) {
  EngineRig rig;
  Request request = GreedyRequest(0, 200, 1);
  request.top_logprobs = 5;
  const TokenLogprobs greedy = rig.RunOne(request).logprobs.at(0);
  BOOST_TEST(greedy.chosen.token == greedy.top[0].token);
  BOOST_TEST(greedy.chosen.logprob < 0);
  BOOST_TEST(greedy.rank == 1);

  TokenLogprobs fourth = greedy;
  fourth.chosen = greedy.top[3];
  fourth.rank = 4;
  request.sampling = {.temperature = 0.3F, .top_k = 2, .repetition_penalty = 3};
  request.logit_bias = {{fourth.chosen.token, 100}};
  request.stop_tokens = {greedy.chosen.token};
  request.min_tokens = 1;
  BOOST_TEST(SameLogprobs(rig.RunOne(request).logprobs, {&fourth, 1}));
}

BOOST_FIXTURE_TEST_CASE(APromptGetsTheLogprobsThatWritingItGave, WrittenText) {
  std::vector<Request> requests = MixedRequests(12);
  for (Request& request : requests) {
    if (request.id % 3 != 2) request = Scoring(request);
    if (request.id % 2 == 1) request.top_logprobs = 2;
    request.logit_bias = {{tokens[1], 2}};
  }
  const Answers expected = EngineRig().RunOneByOne(requests);
  for (const Request& request : requests) {
    if (request.prompt_logprobs) {
      CheckScored(request, expected.at(request.id));
    } else {
      BOOST_TEST(expected.at(request.id).prompt_logprobs.empty());
    }
  }
  const auto chains = [](EngineRig& rig) { rig.WithDraftModel({}); };
  const auto trees = [&](EngineRig& rig) { WithDrafting(rig, HiddenPath(expected, 3), 16); };
  BOOST_TEST(CheckEverySituation(requests, expected, chains).accepted_tokens > 500);
  BOOST_TEST(CheckEverySituation(requests, expected, trees).accepted_tokens > 500);
}

BOOST_FIXTURE_TEST_CASE(PreemptionInsideAPromptScoresNoTokenTwice, WrittenText) {
  // The first one's answer outgrows the pool while the second takes in 3 tokens a step.
  const Request scoring = Scoring(GreedyRequest(1, 200, 1));
  EngineRig rig;
  rig.With("engine { max_num_seqs: 2 max_num_batched_tokens: 4 kv_pages: 15 }");
  CheckScored(scoring, rig.Run({GreedyRequest(0, 15, 60), scoring}).at(1));
  BOOST_TEST(rig.Start().Stats().preemptions > 0);
}

BOOST_AUTO_TEST_CASE(AScoredPromptSharesTheLogitRowsWithDrafts) {
  const WrittenText text(700);
  const Request scoring = text.Scoring(GreedyRequest(9, 700, 1));
  std::vector<Request> requests;
  for (const RequestId id : {0, 1, 2, 3, 4}) requests.push_back(GreedyRequest(id, 5, 60));
  requests.push_back(scoring);
  const Answers expected = EngineRig().Run(requests);

  // Of 1024 rows 256 may have logits, and four trees would take them all.
  EngineRig rig;
  WithDrafting(rig.With("engine { max_num_batched_tokens: 1024 }"), HiddenPath(expected, 1),
               kMaxDraftNodes);
  std::vector<int> rows;
  std::vector<RequestId> ended;
  rig.after_step = [&](Engine& engine, std::span<const Progress> progress) {
    rows.push_back(engine.LastStep().rows);
    for (const Progress& one : progress) {
      if (one.end) ended.push_back(one.id);
    }
  };
  text.CheckScored(scoring, rig.RunOne(scoring));
  BOOST_TEST(rows == (std::vector{256, 256, 188}), boost::test_tools::per_element());

  ended.clear();
  const Answers answers = rig.Run(requests, 1);
  CheckSameTokens(answers, expected);
  text.CheckScored(scoring, answers.at(scoring.id));
  BOOST_TEST(ended.at(0) == scoring.id, "the prompt waited for the drafts to end");
  BOOST_TEST(Total(answers).accepted_tokens > 50);
}

BOOST_AUTO_TEST_CASE(PenaltiesChangeHowMuchAnAnswerRepeats) {
  EngineRig rig;
  rig.WithDraftModel({});
  const auto distinct_tokens = [&](float penalty) {
    Request request = GreedyRequest(0, 10, 60);
    request.sampling.frequency_penalty = penalty;
    const Answer answer = rig.RunOne(request);
    BOOST_TEST(answer.speculation.accepted_tokens == answer.speculation.drafted_tokens);
    return std::set(answer.tokens.begin(), answer.tokens.end()).size();
  };
  BOOST_TEST(distinct_tokens(-2) < distinct_tokens(0));
  BOOST_TEST(distinct_tokens(0) < distinct_tokens(2));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
