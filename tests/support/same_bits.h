// Checks that a model gives the same logits however a request gets to a position.
#pragma once

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <vector>

#include "tests/support/engine_rig.h"

namespace outrider::test {

// Logprobs show the logits' bits, where tokens could agree by luck.
inline std::vector<Request> WithLogprobs(std::vector<Request> requests) {
  for (Request& request : requests) request.top_logprobs = 2;
  return requests;
}

inline Answers ColdAnswers(const TinyShape& shape, const std::vector<Request>& requests) {
  return EngineRig(shape)
      .With("engine { disable_prefix_caching: true max_num_batched_tokens: 1024 }")
      .RunOneByOne(requests);
}

inline void CheckSameBits(const Answers& answers, const Answers& expected) {
  CheckSameTokens(answers, expected);
  for (const auto& [id, answer] : answers)
    BOOST_TEST(SameLogprobs(answer.logprobs, expected.at(id).logprobs), "request " << id);
}

struct KnownRequests {
  explicit KnownRequests(const TinyShape& shape) : expected(ColdAnswers(shape, requests)) {}

  // Returns what was drafted.
  SpeculationCounts Check(EngineRig& rig, int stagger = 0) const {
    const Answers answers = rig.Run(requests, stagger);
    CheckSameBits(answers, expected);
    return Total(answers);
  }

  std::vector<Request> requests = WithLogprobs(MixedRequests(7));
  Answers expected;
};

// Each turn's prompt ends in an open thought. The next has the answer, or drops both.
struct TenTurnChat {
  static constexpr int kTurnTokens = 37;
  static constexpr int kAnswerTokens = 41;
  static constexpr int kThoughtTokens = 4;

  // Returns the most tokens that a later turn computed of its prompt.
  int Run(EngineRig& rig, bool keeps_answers) const {
    std::vector<Request> turns;
    Answers answers;
    std::vector<TokenId> text;
    int most = 0;
    for (int turn = 0; turn < 10; ++turn) {
      Request& request = turns.emplace_back(GreedyRequest(turn, kTurnTokens, kAnswerTokens));
      request.top_logprobs = 2;
      request.prompt.insert(request.prompt.begin(), text.begin(), text.end());
      const Answer& answer = answers[turn] = rig.RunOne(request);
      text = request.prompt;
      if (turn > 0) most = std::max(most, static_cast<int>(text.size()) - answer.cached_tokens);
      if (keeps_answers) {
        text.insert(text.end(), answer.tokens.begin(), answer.tokens.end());
      } else {
        text.resize(text.size() - kThoughtTokens);
      }
    }
    CheckSameBits(answers, ColdAnswers(shape, turns));
    return most;
  }

  TinyShape shape;
};

}  // namespace outrider::test
