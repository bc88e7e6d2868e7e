#include <fmt/core.h>

#include <algorithm>
#include <boost/test/unit_test.hpp>

#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

constexpr TinyShape kDraft = {.hidden = 64, .layers = 2};

// Exact verification hides a damaged draft state, so the drafts themselves are compared.
struct ColdDrafts {
  // A cold run has the answer in its prompt, which these two penalties would not count.
  static std::vector<Request> Requests() {
    std::vector<Request> mixed = MixedRequests(11);
    for (Request& request : mixed)
      request.sampling.frequency_penalty = request.sampling.presence_penalty = 0;
    return mixed;
  }

  std::vector<Request> requests = Requests();
  Answers answers = EngineRig().Run(requests);

  // Each must equal the first draft of a fresh request with the same text.
  void Check(const std::vector<SeenDraft>& drafts) {
    BOOST_REQUIRE(drafts.size() > 20U);
    std::vector<SeenDraft> cold;
    EngineRig rig;
    rig.With("engine { max_num_batched_tokens: 400 }").WithDraftModel(kDraft).Recording(cold);
    for (size_t i = 0; i < drafts.size(); i += drafts.size() / 20) {
      const auto& [id, length, draft] = drafts[i];
      Request request = requests[id];
      const std::vector<TokenId>& answer = answers.at(id).tokens;
      request.prompt.insert(request.prompt.end(), answer.begin(), answer.end());
      request.prompt.resize(length - 1);
      request.max_tokens = draft.size + 1;
      cold.clear();
      rig.RunOne(request);
      BOOST_TEST_INFO_SCOPE("request " << id << " at length " << length);
      BOOST_REQUIRE(!cold.empty());
      BOOST_REQUIRE(cold[0].length == length);
      BOOST_REQUIRE(cold[0].draft.size == draft.size);
      BOOST_TEST(std::equal(draft.token, draft.token + draft.size, cold[0].draft.token));
      BOOST_TEST(
          std::equal(draft.confidence, draft.confidence + draft.size, cold[0].draft.confidence));
      BOOST_TEST(draft.confidence[1] > 0);
    }
  }
};

std::string TokenizerJson(const std::string& second_token, const std::string& added_token) {
  return fmt::format(R"({{"added_tokens": [{{"id": 2, "content": "{}", "special": true}}],
      "model": {{"type": "BPE", "vocab": {{"a": 0, "{}": 1}}, "merges": []}}}})",
                     added_token, second_token);
}

BOOST_AUTO_TEST_SUITE(draft_model)

BOOST_FIXTURE_TEST_CASE(DraftsEqualAColdRunsWhenChunkedInReusedSlots, ColdDrafts) {
  for (const int rows : {16, 17, 64}) {
    std::vector<SeenDraft> drafts;
    EngineRig rig;
    rig.With(fmt::format("engine {{ max_num_seqs: 2 max_num_batched_tokens: {} }}", rows));
    rig.WithDraftModel(kDraft).Recording(drafts).Run(requests, 1);
    Check(drafts);
  }
}

BOOST_FIXTURE_TEST_CASE(DraftsEqualAColdRunsAfterPreemption, ColdDrafts) {
  std::vector<SeenDraft> drafts;
  EngineRig rig;
  rig.With("engine { kv_pages: 24 }").WithDraftModel(kDraft).Recording(drafts).Run(requests);
  BOOST_TEST(rig.Start().Stats().preemptions > 0);
  Check(drafts);
}

BOOST_FIXTURE_TEST_CASE(DraftsEqualAColdRunsAfterAPause, ColdDrafts) {
  const auto paused = [](size_t length) { return length / 10 % 2 == 0; };
  std::vector<SeenDraft> drafts;
  EngineRig rig;
  WithDrafting(rig, [&](const Request& request, auto history, DraftBuilder& draft) {
    if (paused(history.size())) Shifted(answers, 0)(request, history, draft);
  });
  rig.WithDraftModel(kDraft).Recording(drafts).Run(requests);
  BOOST_TEST(std::erase_if(drafts, [&](const SeenDraft& seen) { return paused(seen.length); }) >
             0U);
  Check(drafts);
}

BOOST_AUTO_TEST_CASE(TheTargetAcceptsItsOwnUnseededDraftsUnderBothRules) {
  std::vector<Request> requests = MixedRequests(12);
  for (Request& request : requests) request.seeded = false;
  for (const char* sampling : {"sampling: SHARED_NOISE", "sampling: INDEPENDENT"}) {
    const SpeculationCounts counts = Total(EngineRig().WithDraftModel({}, sampling).Run(requests));
    BOOST_TEST(counts.drafted_tokens > 200);
    BOOST_TEST(counts.accepted_tokens == counts.drafted_tokens);
  }
}

BOOST_AUTO_TEST_CASE(VocabulariesMayBePaddedDifferently) {
  std::vector<Request> requests = MixedRequests(8);
  const Answers expected = EngineRig().Run(requests);
  for (const int vocabulary : {83, 125}) {
    EngineRig rig;
    const Answers answers = rig.WithDraftModel({.vocabulary = vocabulary}).Run(requests);
    CheckSameTokens(answers, expected);
    BOOST_TEST(Total(answers).accepted_tokens > 50);
    BOOST_TEST(rig.Start().Stats().proposer_faults == 0);
  }
}

BOOST_AUTO_TEST_CASE(OnlyRequestsPastTheDraftsContextLoseSpeculation) {
  const std::vector<Request> requests = {GreedyRequest(0, 10, 20), GreedyRequest(1, 56, 20),
                                         GreedyRequest(2, 64, 20)};
  std::vector<SeenDraft> drafts;
  const Answers answers =
      EngineRig().WithDraftModel({.context = 64}).Recording(drafts).Run(requests);
  CheckSameTokens(answers, EngineRig().Run(requests));
  BOOST_TEST(answers.at(0).speculation.steps > answers.at(1).speculation.steps);
  BOOST_TEST(answers.at(1).speculation.steps > 0);
  BOOST_TEST(answers.at(2).speculation.steps == 0);
  for (const SeenDraft& seen : drafts) BOOST_TEST(seen.length + seen.draft.size - 1 <= 64);
}

BOOST_AUTO_TEST_CASE(ADifferentTokenizerIsRefusedWithTheDifference) {
  const auto start = [](const std::string& draft_tokenizer) {
    EngineRig rig;
    rig.WithDraftModel(kDraft);
    rig.Folder().Write("model0/tokenizer.json", TokenizerJson("b", "<reserved>"));
    rig.Folder().Write("model1/tokenizer.json", draft_tokenizer);
    rig.Start();
  };
  BOOST_CHECK_NO_THROW(start(TokenizerJson("b", "<renamed>")));
  CheckError(
      [&] { start(TokenizerJson("c", "<reserved>")); },
      {"model1", "different tokenizer", R"(token 1 is "c" in the draft and "b" in the target)"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
