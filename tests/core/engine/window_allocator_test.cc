#include "core/engine/window_allocator.h"

#include <boost/test/unit_test.hpp>
#include <map>
#include <random>

#include "outrider/noise.h"

namespace outrider::test {
namespace {

constexpr WindowLayout kSmallWindows = {.parts = 3, .window = 40, .pass_rows = 48};
constexpr int kWindowSlots = 4;
constexpr int kWindowPages = 24;

// Plays an engine and a target, whose memory has for each token a hash of all the text up to it.
class WindowedPool {
 public:
  // Texts part ways at a few places, so that they share prefixes of many lengths.
  void Admit(int slot) {
    Request request;
    for (uint64_t piece = random_() % 8 + 1, theme = 0; piece > 0; --piece) {
      theme = 2 * theme + 1 + random_() % 2;
      for (int i = 0; i < 70; ++i)
        request.prompt.push_back(static_cast<TokenId>(RandomBits(theme, i) % 1000));
    }
    const PrefixMatch hit = allocator_.FindPrefix(request, request.prompt);
    const int free = allocator_.FreePages();
    const int owed = hit.tokens / kPageTokens - hit.pages_in_use;
    if (owed + kSmallWindows.PagesToReach(hit.tokens, static_cast<int>(request.prompt.size())) >
        free) {
      BOOST_REQUIRE(!running_.empty());
      return;
    }
    if (hit.tokens > 0) allocator_.ReusePrefix(slot, request, request.prompt, hit.tokens);
    BOOST_REQUIRE(allocator_.FreePages() >= free - owed);
    hits += hit.tokens > 0 ? 1 : 0;
    running_[slot] = {std::move(request), hit.tokens};
  }

  void Step(int slot) {
    auto& [request, computed] = running_.at(slot);
    const auto length = static_cast<int>(request.prompt.size());
    const int end =
        std::min<int>(length, computed + 1 + static_cast<int>(random_() % kSmallWindows.pass_rows));
    if (PagesFor(end) - std::ssize(allocator_.Pages(slot)) > allocator_.FreePages()) {
      BOOST_REQUIRE(running_.size() > 1);
      return Release(slot);
    }
    allocator_.Reserve(slot, end);
    for (const WindowPage& change : allocator_.TakeChanges()) Apply(change);
    const std::span<const PageId> pages = allocator_.Pages(slot);
    uint64_t hash = 0;
    for (int position = 0; position < end; ++position) {
      hash = RandomBits(hash, request.prompt[position]);
      const PageId page = pages[position / kPageTokens];
      const bool is_seen = position + kSmallWindows.window > computed;
      for (int part = -1; part < (is_seen ? kSmallWindows.parts : 0); ++part) {
        const PageId place = part < 0 ? page : parts_[page][part];
        uint64_t& stored = memory_[place][position % kPageTokens];
        if (position >= computed) stored = hash + part;
        if (place == kNullPage || stored != hash + part) BOOST_FAIL("a key is lost");
      }
    }
    allocator_.Publish(slot, request, request.prompt, computed = end);
    allocator_.MoveWindow(slot, computed);
    if (computed == length || random_() % 16 == 0) Release(slot);
  }

  void Release(int slot) {
    const int freed =
        static_cast<int>(allocator_.Pages(slot).size()) - allocator_.SharedPages(slot);
    const int free = allocator_.FreePages();
    allocator_.Release(slot);
    BOOST_REQUIRE(allocator_.FreePages() >= free + freed);
    running_.erase(slot);
    if (running_.empty()) BOOST_REQUIRE(allocator_.FreePages() == kWindowPages);
  }

  void Act() {
    const int slot = static_cast<int>(random_() % kWindowSlots);
    running_.contains(slot) ? Step(slot) : Admit(slot);
  }

  int hits = 0;

 private:
  void Apply(const WindowPage& change) {
    parts_[change.page] = change.parts;
    if (!change.is_new) return;
    memory_[change.page] = {};
    for (const PageId part : change.parts) memory_[part] = {};
  }

  std::mt19937 random_{1};
  WindowAllocator allocator_{{.limits = {{.requests = kWindowSlots}},
                              .page_count = kSmallWindows.PoolPages(kWindowPages + 1),
                              .lookahead_tokens = 1},
                             kSmallWindows,
                             true};
  // With the tokens that it has computed.
  std::map<int, std::pair<Request, int>> running_;
  std::map<PageId, std::array<PageId, kMostWindowParts>> parts_;
  std::map<PageId, std::array<uint64_t, kPageTokens>> memory_;
};

BOOST_AUTO_TEST_CASE(NoKeyInAWindowIsLostAndNoPage) {
  BOOST_REQUIRE(kSmallWindows.PagesToServe(8 * 70) <= kWindowPages);
  WindowedPool pool;
  for (int round = 0; round < 20000; ++round) pool.Act();
  BOOST_TEST(pool.hits > 200);
}

BOOST_AUTO_TEST_CASE(WhatARequestIsOwedCoversAnyPass) {
  for (int computed = 0; computed < 200; ++computed) {
    for (int length = computed + 1; length < 400; ++length) {
      const int in_a_pass =
          PagesFor(std::min(length, computed + kSmallWindows.pass_rows)) - PagesFor(computed);
      BOOST_REQUIRE(kSmallWindows.PagesToReach(computed, length) >= in_a_pass);
      BOOST_REQUIRE(WindowLayout().PagesToReach(computed, length) ==
                    PagesFor(length) - PagesFor(computed));
    }
  }
}

}  // namespace
}  // namespace outrider::test
