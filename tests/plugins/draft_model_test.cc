#include <fmt/core.h>

#include <boost/test/unit_test.hpp>

#include "tests/support/cold_drafts.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

constexpr TinyShape kDraft = {.hidden = 64, .layers = 2};

std::string TokenizerJson(const std::string& second_token, const std::string& added_token) {
  return fmt::format(R"({{"added_tokens": [{{"id": 2, "content": "{}", "special": true}}],
      "model": {{"type": "BPE", "vocab": {{"a": 0, "{}": 1}}, "merges": []}}}})",
                     added_token, second_token);
}

BOOST_AUTO_TEST_SUITE(draft_model)

BOOST_AUTO_TEST_CASE(DraftsEqualAColdRuns) {
  CheckDraftsEqualAColdRuns([](EngineRig& rig) { rig.WithDraftModel(kDraft); });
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
