#include "core/engine/paged_allocator.h"

#include <boost/test/unit_test.hpp>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "outrider/error.h"

namespace outrider::test {
namespace {

BOOST_AUTO_TEST_CASE(PagesAreNeverSharedMovedOrLost) {
  constexpr int kSlots = 5;
  constexpr int kPages = 40;
  PagedAllocator allocator({.limits = {{.requests = kSlots}}, .page_count = kPages + 1}, true);
  std::mt19937 random(1);
  int refusals = 0;
  for (int round = 0; round < 2000; ++round) {
    const int slot = static_cast<int>(random() % kSlots);
    const int entries = static_cast<int>(random() % 260);
    const std::vector before(allocator.Pages(slot).begin(), allocator.Pages(slot).end());
    int expected = std::max<int>(std::ssize(before), PagesFor(entries));
    if (random() % 4 == 0) {
      allocator.Release(slot);
      expected = 0;
    } else if (expected - std::ssize(before) > allocator.FreePages()) {
      BOOST_CHECK_THROW(allocator.Reserve(slot, entries), Error);
      expected = static_cast<int>(before.size());
      ++refusals;
    } else {
      allocator.Reserve(slot, entries);
      BOOST_REQUIRE(std::equal(before.begin(), before.end(), allocator.Pages(slot).begin()));
    }
    BOOST_REQUIRE(std::ssize(allocator.Pages(slot)) == expected);

    std::set<PageId> held;
    for (int holder = 0; holder < kSlots; ++holder) {
      for (const PageId page : allocator.Pages(holder)) {
        BOOST_REQUIRE(page > kNullPage && page <= kPages && held.insert(page).second);
      }
    }
    BOOST_REQUIRE(std::ssize(held) + allocator.FreePages() == kPages);
  }
  BOOST_TEST(refusals > 10);
}

std::vector<TokenId> Counting(int first, int count) {
  std::vector<TokenId> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// Runs a text in a slot up to its last token, and returns how much of it was cached.
int Run(PagedAllocator& allocator, int slot, const std::vector<TokenId>& tokens,
        const std::string& salt = "") {
  const Request request = {.cache_salt = salt};
  const int cached = allocator.FindPrefix(request, tokens).tokens;
  allocator.ReusePrefix(slot, request, tokens, cached);
  allocator.Reserve(slot, static_cast<int>(tokens.size()) - 1);
  allocator.Publish(slot, request, tokens, static_cast<int>(tokens.size()) - 1);
  return cached;
}

BOOST_AUTO_TEST_CASE(APageIsReusedOnlyAfterTheSameSaltTextAndLookahead) {
  for (const int lookahead : {0, 1}) {
    PagedAllocator allocator({{{.requests = 1}}, 100, lookahead}, true);
    const auto cached = [&](int changed, int length, const std::string& salt = "") {
      std::vector<TokenId> tokens = Counting(0, length);
      if (changed >= 0) ++tokens[changed];
      return allocator.FindPrefix({.cache_salt = salt}, tokens).tokens;
    };
    Run(allocator, 0, Counting(0, 49));
    BOOST_TEST(cached(-1, 60) == 48);
    BOOST_TEST(cached(-1, 48) == 32, "the last token is always computed");
    BOOST_TEST(cached(0, 60) == 0);
    BOOST_TEST(cached(31, 60) == 16);
    BOOST_TEST(cached(32, 60) == (lookahead == 0 ? 32 : 16));
    BOOST_TEST(cached(33, 60) == 32);
    BOOST_TEST(cached(-1, 60, "other") == 0);
    BOOST_TEST(allocator.FindPrefix({}, Counting(16, 40)).tokens == 0, "the same page, but first");
  }
}

BOOST_AUTO_TEST_CASE(TheLeastRecentlyUsedPagesGoFirstAndFromTheEnd) {
  PagedAllocator allocator({{{.requests = 1}}, 7}, true);
  const auto run = [&](int first, int pages) {
    const int cached = Run(allocator, 0, Counting(first, pages * kPageTokens + 1));
    allocator.Release(0);
    BOOST_TEST(allocator.FreePages() == 6);
    return cached / kPageTokens;
  };
  run(100, 3);
  run(200, 3);
  BOOST_TEST(run(100, 3) == 3);
  run(300, 2);
  BOOST_TEST(allocator.FindPrefix({}, Counting(100, 49)).tokens == 48);
  BOOST_TEST(run(200, 3) == 1);
}

BOOST_AUTO_TEST_CASE(SharedPagesHoldTheirTextAndAreCountedOnce) {
  constexpr int kSlots = 6;
  constexpr int kPages = 30;
  PagedAllocator allocator({{{.requests = kSlots}}, kPages + 1, 1}, true);
  std::mt19937 random(2);
  // What each page was last computed from.
  std::map<PageId, std::vector<TokenId>> contents;
  int hits = 0;
  for (int round = 0; round < 3000; ++round) {
    const int slot = static_cast<int>(random() % kSlots);
    allocator.Release(slot);
    std::vector<TokenId> tokens(1 + random() % 80);
    for (size_t i = 0; i < tokens.size(); i += 8) tokens[i] = random() % 4 == 0 ? 1 : 0;
    // Some miss what is there, as requests that start together do.
    const PrefixMatch match = random() % 4 == 0 ? PrefixMatch{} : allocator.FindPrefix({}, tokens);
    const int free = allocator.FreePages();
    const int computed = static_cast<int>(tokens.size()) - 1;
    allocator.ReusePrefix(slot, {}, tokens, match.tokens);
    allocator.Reserve(slot, computed);
    allocator.Publish(slot, {}, tokens, computed);
    BOOST_REQUIRE(free - allocator.FreePages() == PagesFor(computed) - match.pages_in_use);
    for (int page = 0; page < PagesFor(computed); ++page) {
      const std::vector text(tokens.begin(),
                             tokens.begin() + std::min(page * 16 + 17, computed + 1));
      std::vector<TokenId>& content = contents[allocator.Pages(slot)[page]];
      if (page * kPageTokens >= match.tokens) content = text;
      BOOST_REQUIRE(content == text);
    }
    hits += match.tokens / kPageTokens;

    std::map<PageId, int> holders;
    for (int one = 0; one < kSlots; ++one) {
      for (const PageId page : allocator.Pages(one)) ++holders[page];
    }
    BOOST_REQUIRE(std::ssize(holders) + allocator.FreePages() == kPages);
    for (int one = 0; one < kSlots; ++one) {
      const auto is_shared = [&](PageId page) { return holders[page] > 1; };
      BOOST_REQUIRE(allocator.SharedPages(one) ==
                    std::ranges::count_if(allocator.Pages(one), is_shared));
    }
  }
  BOOST_TEST(hits > 500);
}

}  // namespace
}  // namespace outrider::test
