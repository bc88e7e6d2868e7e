#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <climits>
#include <numeric>
#include <random>

#include "outrider/noise.h"
#include "plugins/suffix/tree.h"

namespace outrider::suffix {
namespace {

// Each as its length and its next token, in order.
using Matches = std::vector<std::pair<int, TokenId>>;

Matches Found(const MatchIndex& index, std::span<const TokenId> text, const Ending& ending,
              int first = 0) {
  std::vector<Match> found;
  index.Find(text, ending, kLongestMatch, first, found);
  Matches matches;
  for (const Match& match : found) matches.emplace_back(match.length, match.next);
  std::ranges::sort(matches);
  return matches;
}

Matches Searched(std::span<const TokenId> text) {
  Matches matches;
  const int size = static_cast<int>(text.size());
  for (int place = 1; place < size; ++place) {
    int length = 0;
    while (length < std::min(place, kLongestMatch) &&
           text[place - 1 - length] == text[size - 1 - length])
      ++length;
    if (length > 0) matches.emplace_back(length, text[place]);
  }
  std::ranges::sort(matches);
  return matches;
}

// With passages that come again.
std::vector<TokenId> RandomText(int size, int vocabulary, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<TokenId> text;
  while (std::ssize(text) < size) {
    text.push_back(static_cast<TokenId>(random() % vocabulary));
    if (random() % 100 != 0) continue;
    const size_t from = random() % text.size();
    for (size_t i = 0, count = random() % 50; i < count; ++i) text.push_back(text[from + i]);
  }
  return text;
}

TokenLogprobs RowOf(std::initializer_list<Successor> top) {
  TokenLogprobs row = {};
  for (const auto& [token, chance] : top) row.top[row.top_count++] = {token, std::log(chance)};
  return row;
}

Ending EndingOf(const std::vector<TokenId>& text) { return Ending(text); }

Draft Grown(const std::vector<TokenId>& text, const SuccessorTable& recycled,
            const TreeLimits& limits = {}, const SamplingSettings& sampling = {.temperature = 0}) {
  MatchIndex index;
  index.Extend(text, INT_MAX);
  Draft draft = {};
  DraftBuilder builder(draft, kLongestMatch, kMaxDraftNodes);
  TreeGrower().Grow({sampling, text, index, recycled, SuccessorTable(256, 1)}, limits, builder);
  return draft;
}

BOOST_AUTO_TEST_SUITE(suffix_parts)

BOOST_AUTO_TEST_CASE(MatchesAreThoseOfAPlainSearchAsTheTextGrows) {
  const std::vector<TokenId> whole = RandomText(6000, 20000, 1);
  MatchIndex index;
  int longest = 0;
  for (size_t size = 1; size <= whole.size(); size += 3) {
    const auto text = std::span(whole).first(size);
    while (index.Extend(text, 500) > 0) continue;
    const Matches found = Found(index, text, Ending{text});
    const Matches all = Searched(text);
    BOOST_REQUIRE(std::ranges::includes(all, found));
    if (all.size() < 8) BOOST_REQUIRE(found == all);
    if (!found.empty()) longest = std::max(longest, found.back().first);
  }
  BOOST_TEST(longest == kLongestMatch);
}

BOOST_AUTO_TEST_CASE(AnOldLongMatchIsFoundBehindManyShortOnes) {
  std::vector<TokenId> text(20);
  std::iota(text.begin(), text.end(), 100);
  text[15] = 0;
  const Ending ending{std::span(text).first(16)};
  std::ranges::copy(RandomText(128000, 4, 2), std::back_inserter(text));
  MatchIndex index;
  BOOST_TEST(index.Extend(text, 1000) == 1000);
  index.Extend(text, INT_MAX);
  const Matches found = Found(index, text, ending);
  BOOST_TEST((found.back() == std::pair(16, 116)));
  BOOST_TEST(found.size() < 100U);
}

BOOST_AUTO_TEST_CASE(PastAnswersStayApartAndTheOldestGoesFirst) {
  PastAnswers past(3);
  const auto next = [&](const std::string& salt, const std::vector<TokenId>& ending) {
    AnswersOfSalt* answers = past.Find(salt);
    if (answers == nullptr) return Matches();
    answers->index.Extend(answers->text, INT_MAX);
    return Found(answers->index, answers->text, Ending(ending), answers->first);
  };
  past.Add("a", std::vector{1, 2});
  past.Add("a", std::vector{3, 4, 5, 6});
  past.Add("b", std::vector{1, 9});
  BOOST_TEST((next("a", {1}) == Matches{{1, 2}}));
  BOOST_TEST(next("a", {2}).empty());
  BOOST_TEST((next("a", {2, 3}) == Matches{{1, 4}}));
  past.Add("a", std::vector{7, 8});
  BOOST_TEST(next("a", {1}).empty());
  past.Add("c", std::vector{1, 1});
  BOOST_TEST(next("a", {3}).empty());
  BOOST_TEST((next("a", {7}) == Matches{{1, 8}}));
  past.Add("c", std::vector<TokenId>(PastAnswers::kMostTokens - 1000));
  BOOST_TEST(past.Find("a") == nullptr);
  BOOST_TEST(past.Find("b") == nullptr);
  BOOST_TEST(past.Find("c") != nullptr);
}

BOOST_AUTO_TEST_CASE(RowsAreAveragedByTheirContexts) {
  SuccessorTable table(1024, 8);
  table.Add(EndingOf({1, 2}), RowOf({{5, 0.6F}, {6, 0.2F}}));
  table.Add(EndingOf({3, 2}), RowOf({{6, 0.8F}}));
  const auto chance = [&](int length, TokenId token) {
    return std::ranges::find(table.Find(EndingOf({1, 2}), length)->likeliest, token,
                             &Successor::token)
        ->chance;
  };
  BOOST_TEST(std::abs(chance(1, 5) - 0.3F) < 1e-6F);
  BOOST_TEST(std::abs(chance(1, 6) - 0.5F) < 1e-6F);
  BOOST_TEST(std::abs(chance(2, 6) - 0.2F) < 1e-6F);
  BOOST_TEST(table.Find(EndingOf({4, 2}), 2) == nullptr);
}

BOOST_AUTO_TEST_CASE(AFullTableKeepsTheLatestContexts) {
  SuccessorTable table(1024, 3);
  for (TokenId token = 0; token < 50000; ++token) table.Add(EndingOf({token}), RowOf({{1, 1}}));
  const auto known = [&](TokenId first, TokenId end) {
    int count = 0;
    for (TokenId token = first; token < end; ++token)
      count += table.Find(EndingOf({token}), 1) != nullptr ? 1 : 0;
    return count;
  };
  BOOST_TEST(known(0, 50000) <= 1024);
  BOOST_TEST(known(49900, 50000) > 80);
}

BOOST_AUTO_TEST_CASE(TheCommonerAndTheLongerMatchComeFirst) {
  const SuccessorTable none(256, 1);
  BOOST_TEST(Grown({10, 1, 5, 11, 1, 5, 12, 1, 6, 13, 1}, none).token[1] == 5);
  BOOST_TEST(Grown({8, 9, 1, 6, 11, 1, 5, 12, 1, 5, 8, 9, 1}, none).token[1] == 6);
  BOOST_TEST(Grown({1, 2, 3}, none).size == 1);
}

BOOST_AUTO_TEST_CASE(TopTokensLeadIntoAMatch) {
  SuccessorTable recycled(256, 1);
  recycled.Add(EndingOf({4}), RowOf({{1, 0.9F}, {9, 0.05F}}));
  const Draft draft = Grown({1, 2, 3, 4}, recycled, {.least = 0.01F});
  BOOST_TEST(std::vector(draft.token + 1, draft.token + 4) == (std::vector{1, 2, 3}));
  BOOST_TEST(std::ranges::count(std::span(draft.token).first(draft.size), 9) == 1);
}

BOOST_AUTO_TEST_CASE(TheTargetsNoiseDecidesBetweenEqualGuesses) {
  SuccessorTable recycled(256, 1);
  recycled.Add(EndingOf({4}), RowOf({{1, 0.5F}, {2, 0.5F}}));
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const uint64_t key = NoiseKey(seed, 2, NoiseUse::kTarget);
    const TokenId drawn =
        GumbelFromBits(RandomBits(key, 1)) > GumbelFromBits(RandomBits(key, 2)) ? 1 : 2;
    BOOST_TEST(Grown({3, 4}, recycled, {}, {.temperature = 1, .seed = seed}).token[1] == drawn);
  }
}

BOOST_AUTO_TEST_CASE(TreesGrowBestFirstAndStopEarlyInACrowd) {
  const SuccessorTable none(256, 1);
  for (unsigned seed = 0; seed < 20; ++seed) {
    const std::vector<TokenId> text = RandomText(500, 6, seed);
    const Draft full = Grown(text, none);
    BOOST_REQUIRE(full.size == kMaxDraftNodes);
    BOOST_TEST(std::is_sorted(full.confidence + 1, full.confidence + full.size, std::greater()));
    const Draft crowded = Grown(text, none, {.hopeful_nodes = 2});
    BOOST_TEST(std::equal(crowded.token, crowded.token + crowded.size, full.token));
    BOOST_TEST((crowded.size == 2 || crowded.confidence[crowded.size - 1] >= 0.25F));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::suffix
