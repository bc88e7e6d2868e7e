#include "core/paged_allocator.h"

#include <boost/test/unit_test.hpp>
#include <random>
#include <set>

#include "outrider/error.h"

namespace outrider::test {
namespace {

BOOST_AUTO_TEST_CASE(PagesAreNeverSharedMovedOrLost) {
  constexpr int kSlots = 5;
  constexpr int kPages = 40;
  PagedAllocator allocator({.limits = {{.requests = kSlots}}, .page_count = kPages + 1});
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

}  // namespace
}  // namespace outrider::test
