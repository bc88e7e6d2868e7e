#include <fmt/core.h>

#include <algorithm>
#include <boost/test/unit_test.hpp>

#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

// The longest ending first, and its earliest occurrence.
std::vector<TokenId> ReferenceDraft(std::vector<TokenId> text, int least, int most, int depth) {
  const int length = static_cast<int>(text.size());
  for (int n = std::min(most, length - 1); n >= least; --n) {
    const auto found = std::search(text.begin(), text.end() - 1, text.end() - n, text.end());
    if (found == text.end() - 1) continue;
    const auto next = found - text.begin() + n;
    for (int i = 0; i < depth; ++i) text.push_back(text[next + i]);
    return {text.begin() + length, text.end()};
  }
  return {};
}

BOOST_AUTO_TEST_SUITE(ngram)

BOOST_AUTO_TEST_CASE(DraftsAreThoseOfAPlainSearch) {
  constexpr int kVocabulary = 8;
  std::vector<Request> requests = MixedRequests(12, kVocabulary);
  requests.push_back(GreedyRequest(12, 1500, 40, kVocabulary));
  for (const auto& [least, most] : {std::pair{1, 1}, {2, 5}, {4, 4}}) {
    std::vector<SeenDraft> drafts;
    EngineRig rig({.vocabulary = kVocabulary, .layers = 1, .context = 2048});
    rig.With("engine { max_num_seqs: 4 }")
        .WithNgram(fmt::format("min_length: {} max_length: {}", least, most));
    const Answers answers = rig.Recording(drafts).Run(requests);

    // Replays each request: at every length where a step began, a match must have been drafted.
    for (const Request& request : requests) {
      std::vector<TokenId> whole = request.prompt;
      const std::vector<TokenId>& answer = answers.at(request.id).tokens;
      whole.insert(whole.end(), answer.begin(), answer.end());
      for (auto end = whole.end() - std::ssize(answer) + 1; end + 1 < whole.end(); ++end) {
        const int depth = std::min<int>(5, whole.end() - end - 1);
        const std::vector<TokenId> expected =
            ReferenceDraft({whole.begin(), end}, least, most, depth);
        const auto seen = std::ranges::find_if(drafts, [&](const SeenDraft& draft) {
          return draft.id == request.id && draft.length == end - whole.begin();
        });
        BOOST_REQUIRE((seen != drafts.end()) == !expected.empty());
        if (expected.empty()) continue;
        BOOST_TEST(std::vector(seen->draft.token + 1, seen->draft.token + seen->draft.size) ==
                   expected);
        end += std::mismatch(expected.begin(), expected.end(), end).first - expected.begin();
      }
    }
    BOOST_TEST(drafts.size() > 20U);
  }
}

BOOST_AUTO_TEST_CASE(ImpossibleLengthsAreRefused) {
  for (const char* options : {"min_length: 0", "min_length: 4 max_length: 3", "max_length: 33"}) {
    CheckError([&] { EngineRig().WithNgram(options).Start(); }, {"ngram", "min_length"});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
