// logit_bias and min_tokens hold at every position of a draft.
#include <algorithm>
#include <boost/test/unit_test.hpp>

#include "tests/support/engine_rig.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

// Whether the request's logit_bias rules the token out. It does so for a quarter of them.
bool Shunned(const Request& request, TokenId token) {
  return !request.logit_bias.empty() && request.logit_bias[token].bias == -100;
}

// Each has its own biases, its own stop tokens with a minimum length, or both.
std::vector<Request> EditedRequests() {
  std::vector<Request> requests = MixedRequests(12);
  for (Request& request : requests) {
    const int id = static_cast<int>(request.id);
    request.max_tokens += 30;
    if (id % 5 != 1) request.min_tokens = 45 + id;
    for (TokenId token = 0; token < kVocabulary; ++token) {
      const auto bias = static_cast<float>((token + id) % 4 == 0 ? -100 : (token + id) % 3);
      if (id % 5 != 2) request.logit_bias.push_back({token, bias});
      if (request.min_tokens > 0 && (token + id) % 5 < 2) request.stop_tokens.push_back(token);
    }
  }
  return requests;
}

void CheckEditsObeyed(const std::vector<Request>& requests, const Answers& answers) {
  for (const Request& request : requests) {
    BOOST_TEST_INFO_SCOPE("request " << request.id);
    const std::vector<TokenId>& tokens = answers.at(request.id).tokens;
    BOOST_TEST(std::ranges::none_of(tokens, [&](TokenId own) { return Shunned(request, own); }));
    const auto stop = std::ranges::find_first_of(tokens, request.stop_tokens);
    BOOST_TEST((stop - tokens.begin()) >= request.min_tokens);
    BOOST_TEST((tokens.end() - stop) <= 1);
  }
}

struct Edited {
  std::vector<Request> requests = EditedRequests();
  Answers expected = EngineRig().RunOneByOne(requests);
};

BOOST_AUTO_TEST_SUITE(logit_edits)

BOOST_FIXTURE_TEST_CASE(TheyHoldWithNoProposer, Edited) {
  CheckEditsObeyed(requests, expected);
  BOOST_TEST(std::ranges::count_if(expected, [](const auto& entry) {
               return entry.second.end == EndReason::kStopToken;
             }) >= 5);
  CheckEverySituation(requests, expected, [](EngineRig&) {});
}

BOOST_FIXTURE_TEST_CASE(NoProposerChangesTheAnswer, Edited) {
  const auto accepted = [&](const char* name, const std::function<void(EngineRig&)>& set_up) {
    BOOST_TEST_INFO_SCOPE(name);
    const SpeculationCounts counts = CheckEverySituation(requests, expected, set_up);
    BOOST_TEST(counts.drafted_tokens > 500);
    return counts.accepted_tokens;
  };
  BOOST_TEST(accepted("n-gram", [](EngineRig& rig) { rig.WithNgram(); }) > 0);
  BOOST_TEST(accepted("itself", [](EngineRig& rig) { rig.WithDraftModel({}); }) > 500);
  BOOST_TEST(accepted("wrong", [&](EngineRig& rig) { WithDrafting(rig, Shifted(expected, 1)); }) ==
             0);
  BOOST_TEST(accepted("trees", [&](EngineRig& rig) {
               WithDrafting(rig, HiddenPath(expected, 3), 16);
             }) > 500);
}

BOOST_AUTO_TEST_CASE(TheyHoldUnderTheClassicTestAndTypicalAcceptance) {
  std::vector<Request> requests = EditedRequests();
  for (Request& request : requests) request.seeded = false;
  EngineRig classic;
  classic.WithDraftModel({.hidden = 64, .layers = 1}, "sampling: INDEPENDENT");
  // Its guesses know nothing of the edits.
  EngineRig typical;
  WithDrafting(typical.With("verifier { [type.googleapis.com/outrider.typical.TypicalConfig] {} }"),
               [](const Request& /*request*/, auto history, DraftBuilder& draft) {
                 uint64_t draws = 0;
                 while (draft.Append(RandomBits(history.size(), draws) % kVocabulary, 0.5F))
                   ++draws;
               });
  for (EngineRig* rig : {&classic, &typical}) {
    const Answers answers = rig->Run(requests);
    CheckEditsObeyed(requests, answers);
    BOOST_TEST(Total(answers).accepted_tokens > 20);
  }
}

BOOST_AUTO_TEST_CASE(AStopTokenIsAllowedFromExactlyMinTokensOn) {
  constexpr int kRun = 6;  // A whole draft and the target's own token.
  Request request = GreedyRequest(0, 20, 30);
  const TokenId stop = EngineRig().RunOne(request).tokens[2];
  request.logit_bias = {{stop, -100}};
  const Answers never_stopping = EngineRig().Run({request});

  // At each depth it offers to stop, and to go on.
  EngineRig forks;
  const Drafting forking = [&](const Request& asked, auto history, DraftBuilder& draft) {
    int tip = 0;
    for (const TokenId token : Future(never_stopping, asked, history)) {
      if (!draft.Add(tip, stop, 0.5F)) break;
      tip = draft.Add(tip, token, 0.5F).value();
    }
  };
  WithDrafting(forks, forking, 2 * kRun - 1);
  EngineRig itself;
  itself.WithDraftModel({});

  request.logit_bias = {{stop, 100}};
  request.stop_tokens = {stop};
  for (request.min_tokens = 0; request.min_tokens <= 2 * kRun + 1; ++request.min_tokens) {
    BOOST_TEST_INFO_SCOPE("min_tokens " << request.min_tokens);
    std::vector<TokenId> expected = never_stopping.at(0).tokens;
    expected.resize(request.min_tokens);
    expected.push_back(stop);
    for (EngineRig* rig : {&forks, &itself}) {
      const Answer answer = rig->RunOne(request);
      BOOST_TEST(answer.tokens == expected);
      BOOST_TEST((answer.end == EndReason::kStopToken));
      BOOST_TEST(answer.speculation.accepted_tokens ==
                 request.min_tokens - request.min_tokens / kRun);
    }
  }
}

BOOST_AUTO_TEST_CASE(MinPOfOneIsGreedyAtEveryPosition) {
  Request request = GreedyRequest(0, 20, 30);
  const Answers greedy = EngineRig().Run({request});
  request.sampling = {.temperature = 1, .min_p = 1};
  EngineRig rig;
  CheckSameTokens(WithDrafting(rig, Shifted(greedy, 0)).Run({request}), greedy);
}

BOOST_AUTO_TEST_CASE(ASlotKeepsNothingOfItsLastRequestsEdits) {
  std::vector<Request> requests = EditedRequests();
  requests.resize(4);
  // A shorter list than the one before it, and then stop tokens with no minimum.
  requests[1].logit_bias.resize(3);
  requests[3].logit_bias.clear();
  requests[3].min_tokens = 0;
  EngineRig one_slot;
  one_slot.With("engine { max_num_seqs: 1 }").WithDraftModel({});
  for (const Request& request : requests) {
    CheckSameTokens(one_slot.Run({request}), EngineRig().Run({request}));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
