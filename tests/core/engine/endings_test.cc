// Answers that end inside an accepted run, at the context limit, or by cancellation.
#include <algorithm>
#include <boost/test/unit_test.hpp>

#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

BOOST_AUTO_TEST_SUITE(endings)

BOOST_AUTO_TEST_CASE(AStopTokenEndsTheAnswerAtItsFirstOccurrence) {
  Request request = MixedRequests(2).back();
  const std::vector<TokenId> whole = EngineRig().RunOne(request).tokens;
  EngineRig rig;
  rig.WithDraftModel({});
  for (const TokenId stop : std::span(whole).first(14)) {
    request.stop_tokens = {stop};
    const Answer answer = rig.RunOne(request);
    BOOST_TEST(answer.tokens == std::vector(whole.begin(), std::ranges::find(whole, stop) + 1));
    BOOST_TEST((answer.end == EndReason::kStopToken));
    BOOST_TEST(answer.speculation.accepted_tokens < std::ssize(answer.tokens));
  }
}

BOOST_AUTO_TEST_CASE(MaxTokensIsExact) {
  const std::vector<TokenId> whole = EngineRig().RunOne(GreedyRequest(0, 20, 14)).tokens;
  EngineRig rig;
  rig.WithDraftModel({});
  for (int count = 1; count <= 14; ++count) {
    const Answer answer = rig.RunOne(GreedyRequest(0, 20, count));
    BOOST_TEST(answer.tokens == std::vector(whole.begin(), whole.begin() + count));
    BOOST_TEST((answer.end == EndReason::kLength));
  }
}

BOOST_AUTO_TEST_CASE(DraftsShrinkAtTheEndOfTheContext) {
  const std::string tight = "engine { max_model_len: 64 kv_pages: 4 }";
  std::vector<Request> requests;
  for (int length = 54; length < 64; ++length)
    requests.push_back(GreedyRequest(length, length, 99));
  const Answers expected = EngineRig().With(tight).Run(requests);
  for (const Request& request : requests) {
    BOOST_TEST(request.prompt.size() + expected.at(request.id).tokens.size() == 64U);
  }
  CheckSameTokens(EngineRig().With(tight).WithDraftModel({}).Run(requests), expected);
  EngineRig trees;
  WithDrafting(trees.With(tight), HiddenPath(expected, 3), kMaxDraftNodes);
  CheckSameTokens(trees.Run(requests), expected);
}

BOOST_AUTO_TEST_CASE(TheContextEndsCleanlyBesideOtherTraffic) {
  const std::string tight = "engine { max_model_len: 64 kv_pages: 13 }";
  std::vector<Request> requests;
  for (int length = 57; length < 64; ++length) {
    requests.push_back(GreedyRequest(length, length, 99, /*vocabulary=*/4));
    requests.push_back(GreedyRequest(length + 100, 10, 30));
  }
  const Answers expected = EngineRig().With(tight).RunOneByOne(requests);
  EngineRig ngram;
  EngineRig itself;
  EngineRig wrong;
  for (EngineRig* rig : {&ngram.WithNgram(), &itself.WithDraftModel({}),
                         &WithDrafting(wrong, Shifted(expected, 1))}) {
    rig->With(tight);
    for (const int stagger : {0, 1}) {
      const Answers answers = rig->Run(requests, stagger);
      CheckSameTokens(answers, expected);
      BOOST_TEST(answers.at(57).tokens.size() == 7U);
      BOOST_TEST(Total(answers).drafted_tokens > 0);
    }
  }
}

BOOST_AUTO_TEST_CASE(PagesHeldForDraftsComeBackAfterAnyEndAtAnyOffset) {
  constexpr TokenId kStop = 7;
  enum Ending { kByLength, kByStop, kByCancel, kEndings };
  std::vector<Request> requests;
  for (int id = 0; id < kEndings * kPageTokens; ++id) {
    Request& request = requests.emplace_back(GreedyRequest(id, 1 + id / kEndings, 40));
    if (id % kEndings == kByLength) request.max_tokens = 6;
    if (id % kEndings != kByStop) continue;
    request.stop_tokens = {kStop};
    request.logit_bias = {{kStop, 100}};
    request.min_tokens = 5;
  }
  const Answers expected = EngineRig().Run(requests);
  EngineRig itself;
  EngineRig trees;
  WithDrafting(trees, HiddenPath(expected, 2), 40);
  for (EngineRig* rig : {&itself.WithDraftModel({}), &trees}) {
    rig->With("engine { max_num_seqs: 4 kv_pages: 20 }");
    rig->after_step = [](Engine& engine, std::span<const Progress> progress) {
      for (const Progress& one : progress) {
        if (one.id % kEndings == kByCancel && one.draft.verified > 0) engine.Cancel(one.id);
      }
    };
    for (const auto& [id, answer] : rig->Run(requests)) {
      BOOST_TEST((answer.end == (id % kEndings == kByCancel ? std::nullopt : expected.at(id).end)));
      BOOST_TEST(answer.speculation.drafted_tokens > 0);
    }
    BOOST_TEST(rig->Start().Stats().free_pages == 20);
  }
}

BOOST_AUTO_TEST_CASE(CancellingAtAnyMomentFreesEverythingAndDisturbsNobody) {
  const std::vector<Request> requests = MixedRequests(12);
  const Answers expected = EngineRig().Run(requests);
  EngineRig rig;
  rig.With("engine { max_num_seqs: 4 max_num_batched_tokens: 48 kv_pages: 30 }").WithDraftModel({});
  Engine& engine = rig.Start();
  for (int moment = 0; moment < 24; ++moment) {
    for (const Request& request : requests) engine.Add(request);
    for (int step = 0; step < moment; ++step) engine.Step();
    for (const Request& request : requests) engine.Cancel(request.id);
    BOOST_TEST(!engine.HasWork());
    BOOST_TEST(engine.Stats().free_pages == 30);
  }
  CheckSameTokens(rig.Run(requests), expected);
}

BOOST_AUTO_TEST_CASE(ABadRequestIsRefusedByName) {
  EngineRig rig;
  Engine& engine = rig.With("engine { max_model_len: 32 }").Start();
  const auto refused = [&](const std::function<void(Request&)>& spoil, std::string_view part) {
    Request request = GreedyRequest(1, 4, 4);
    spoil(request);
    CheckError([&] { engine.Add(request); }, {part});
  };
  refused([](Request& r) { r.prompt.clear(); }, "empty");
  refused([](Request& r) { r.prompt.resize(32); }, "context length is 32");
  refused([](Request& r) { r.prompt[2] = 96; }, "token id 96");
  refused([](Request& r) { r.prompt[2] = -1; }, "token id -1");
  refused([](Request& r) { r.sampling.temperature = NAN; }, "temperature");
  refused([](Request& r) { r.sampling.temperature = 1e9F; }, "temperature");
  refused([](Request& r) { r.sampling.repetition_penalty = 0; }, "repetition_penalty");
  refused([](Request& r) { r.sampling.frequency_penalty = NAN; }, "frequency_penalty");
  refused([](Request& r) { r.sampling.presence_penalty = -3; }, "presence_penalty");
  refused([](Request& r) { r.top_logprobs = 21; }, "top_logprobs");
  refused([](Request& r) { r.prompt_logprobs = -1; }, "prompt_logprobs");
  refused([](Request& r) { r.logit_bias = {{96, 1}}; }, "token id 96");
  refused([](Request& r) { r.logit_bias = {{-1, 1}}; }, "token id -1");
  refused([](Request& r) { r.logit_bias = {{3, 1}, {3, 2}}; }, "token id 3");
  refused([](Request& r) { r.logit_bias = {{3, NAN}}; }, "logit_bias");
  refused([](Request& r) { r.logit_bias.resize(kMaxTokenBiases + 1); }, "at most 4096");
  refused([](Request& r) { r.stop_tokens.resize(kMaxStopTokens + 1); }, "at most 1088");
  refused([](Request& r) { r.min_tokens = -1; }, "min_tokens");
  refused(
      [](Request& r) {
        r.min_tokens = 1;
        for (TokenId token = 0; token < kVocabulary; ++token) r.stop_tokens.push_back(token);
      },
      "every token is a stop token");
  refused([](Request& r) { r.sampling.top_p = 0; }, "top_p");
  refused([](Request& r) { r.sampling.min_p = 2; }, "min_p");
  refused([](Request& r) { r.sampling.top_k = -2; }, "top_k");
  refused([](Request& r) { r.max_tokens = 0; }, "max_tokens");
  refused([](Request& r) { r.max_draft_tokens = -1; }, "max_draft_tokens");
  BOOST_TEST(!engine.HasWork());
  engine.Add(GreedyRequest(1, 4, 4));
  refused([](Request&) {}, "already in use");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
