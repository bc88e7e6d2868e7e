#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <ranges>
#include <set>

#include "tests/support/engine_rig.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

// Each token's own entry, then its likeliest.
std::vector<std::pair<TokenId, float>> Entries(std::span<const TokenLogprobs> logprobs) {
  std::vector<std::pair<TokenId, float>> entries;
  for (const TokenLogprobs& one : logprobs) {
    entries.emplace_back(one.chosen.token, one.chosen.logprob);
    for (const auto& top : std::span(one.top).first(one.top_count)) {
      entries.emplace_back(top.token, top.logprob);
    }
  }
  return entries;
}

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
      BOOST_TEST((Entries(answer.logprobs) == Entries(expected.at(request.id).logprobs)));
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
  request.sampling = {.temperature = 0.3F, .top_k = 2, .repetition_penalty = 3};
  const TokenLogprobs sampled = rig.RunOne(request).logprobs.at(0);
  BOOST_TEST(std::ranges::equal(Entries({&sampled, 1}) | std::views::drop(1),
                                Entries({&greedy, 1}) | std::views::drop(1)));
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
