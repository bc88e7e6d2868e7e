#include "core/engine/prediction.h"

#include <boost/test/unit_test.hpp>
#include <numeric>

#include "outrider/noise.h"
#include "tests/support/engine_rig.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

using Tokens = std::vector<TokenId>;

Tokens Join(std::initializer_list<Tokens> parts) {
  Tokens joined;
  for (const Tokens& part : parts) joined.insert(joined.end(), part.begin(), part.end());
  return joined;
}

Tokens Run(TokenId first, int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

struct Guesses {
  int right = 0;
  int wrong = 0;
};

// Of the next token, after each token of the answer.
Guesses Follow(const Tokens& prediction, const Tokens& answer) {
  const Prediction indexed(prediction);
  PredictionFollower follower(indexed);
  Guesses guesses;
  for (size_t length = 1; length < answer.size(); ++length) {
    follower.Advance(std::span(answer).first(length));
    const std::span<const TokenId> expected = follower.Expected();
    if (!expected.empty()) ++(expected.front() == answer[length] ? guesses.right : guesses.wrong);
  }
  return guesses;
}

BOOST_AUTO_TEST_SUITE(predictions)

BOOST_AUTO_TEST_CASE(ThePlaceIsFoundAgainAfterEveryKindOfEdit) {
  const Tokens prediction = Run(0, 300);
  for (const Tokens& answer :
       {Join({Run(1000, 5), Run(0, 300)}), Join({Run(0, 100), Run(1000, 20), Run(100, 200)}),
        Join({Run(0, 100), Run(1000, 3), Run(103, 197)}), Join({Run(150, 150), Run(0, 150)}),
        Join({Run(0, 300), Run(1000, 9)})}) {
    const Guesses guesses = Follow(prediction, answer);
    BOOST_TEST(guesses.right >= 292);
    BOOST_TEST(guesses.wrong <= 1);
  }
}

BOOST_AUTO_TEST_CASE(AmongEqualPlacesTheNextIsTaken) {
  const Tokens same = Run(50, 6);
  const Tokens prediction = Join({same, Run(100, 9), {7}, same, Run(200, 9), same, Run(300, 9)});
  const Tokens answer = Join({same, Run(100, 9), {8}, same, Run(200, 9)});
  BOOST_TEST(Follow(prediction, answer).wrong == 1);
}

BOOST_AUTO_TEST_CASE(AnUnrelatedTextIsSeldomDrafted) {
  Tokens prediction(2000);
  Tokens answer(2000);
  for (size_t i = 0; i < answer.size(); ++i) {
    prediction[i] = static_cast<TokenId>(RandomBits(1, i) % 50);
    answer[i] = static_cast<TokenId>(RandomBits(2, i) % 50);
  }
  BOOST_TEST(Follow(prediction, answer).wrong < 60);
}

BOOST_AUTO_TEST_CASE(MatchesThatSoonBreakAreNoLongerTrustedUntilOneHolds) {
  Tokens answer;
  for (int i = 0; i < 50; ++i) answer = Join({answer, Run(i * 37 % 250, 5), Run(1000, 2)});
  BOOST_TEST(Follow(Run(0, 300), answer).wrong <= 3);
  BOOST_TEST(Follow(Run(0, 300), Join({answer, Run(0, 100), {1000}, Run(101, 99)})).right >= 188);
}

BOOST_AUTO_TEST_CASE(OneThatHoldsDraftsDeepUnlessALengthIsSet) {
  Request request = GreedyRequest(0, 10, 150);
  const Answers expected = EngineRig().Run({request});
  request.prediction = std::make_shared<Prediction>(expected.at(0).tokens);
  for (const auto& [fields, depth] :
       {std::pair{"", 32}, {"engine { num_speculative_tokens: 5 }", 5}}) {
    EngineRig rig;
    int deepest = 0;
    rig.after_step = [&](Engine& /*engine*/, std::span<const Progress> progress) {
      for (const Progress& one : progress) deepest = std::max(deepest, one.draft.accepted);
    };
    CheckSameTokens(rig.With(fields).Run({request}), expected);
    BOOST_TEST(deepest == depth);
  }
}

BOOST_AUTO_TEST_CASE(PredictedTokensCountEvenIfAProposerDraftsThemToo) {
  Request request = GreedyRequest(0, 10, 24);
  const Answers expected = EngineRig().Run({request});
  request.prediction = std::make_shared<Prediction>(expected.at(0).tokens);
  EngineRig rig;
  // It waits until the prediction is found, and then drafts further than that would.
  WithDrafting(rig.With("engine { num_speculative_tokens: 20 }"),
               [&](const Request& same, std::span<const TokenId> history, DraftBuilder& draft) {
                 if (history.size() >= same.prompt.size() + 4)
                   Shifted(expected, 0)(same, history, draft);
               });
  int predicted = 0;
  rig.after_step = [&](Engine& /*engine*/, std::span<const Progress> progress) {
    for (const Progress& one : progress) {
      BOOST_TEST(one.predicted == one.predicted_rightly);
      if (one.draft.source == DraftSource::kProposer) predicted += one.predicted;
    }
  };
  rig.RunOne(request);
  BOOST_TEST(predicted > 0);
}

BOOST_AUTO_TEST_CASE(TheAnswerStaysTheSame) {
  std::vector<Request> requests = MixedRequests(12);
  const Answers expected = EngineRig().RunOneByOne(requests);
  int64_t tokens = 0;
  for (Request& request : requests) {
    Tokens prediction = expected.at(request.id).tokens;
    tokens += std::ssize(prediction);
    prediction[10 + request.id] ^= 1;
    if (request.id % 2 == 0) prediction.erase(prediction.begin() + 25);
    request.prediction = std::make_shared<Prediction>(prediction);
  }
  CheckEverySituation(requests, expected, [](EngineRig&) {});
  CheckEverySituation(requests, expected,
                      [](EngineRig& rig) { rig.WithDraftModel({.layers = 1}); });
  const Answers answers = EngineRig().WithNgram().WithAdaptive().Run(requests);
  CheckSameTokens(answers, expected);
  BOOST_TEST(Total(answers).accepted_tokens > tokens / 2);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
