#pragma once

#include <boost/intrusive/list.hpp>
#include <optional>
#include <vector>

#include "core/engine/prefix_index.h"
#include "outrider/context.h"
#include "outrider/kv_allocator.h"

namespace outrider {

// The built-in allocator. Requests with the same prefix share its pages. One that nobody holds
// counts as free, and stays cached until no blank page is left and it is the least recently used.
class PagedAllocator final : public KVAllocator {
 public:
  PagedAllocator(const HostContext& context, bool caches_prefixes);

  int FreePages() const override { return static_cast<int>(blank_.size() + cached_.size()); }
  std::span<const PageId> Pages(int slot) const override { return slots_[slot].pages; }
  void Reserve(int slot, int entries) override;
  void Release(int slot) override;

  PrefixMatch FindPrefix(const Request& request, std::span<const TokenId> tokens) const override;
  void ReusePrefix(int slot, const Request& request, std::span<const TokenId> tokens,
                   int count) override;
  int SharedPages(int slot) const override { return slots_[slot].shared; }
  void Publish(int slot, const Request& request, std::span<const TokenId> tokens,
               int computed) override;

  // Takes a page out of the pool until it is given back. One must be free.
  PageId Lend() { return TakeFreePage(); }
  void TakeBack(PageId page) { blank_.push_back(page); }
  // How many can be taken with nothing evicted.
  int BlankPages() const { return static_cast<int>(blank_.size()); }
  bool IsHeld(PageId page) const { return pages_[page].holders > 0; }
  // The pages that FindPrefix counts.
  std::vector<PageId> CachedPrefix(const Request& request, std::span<const TokenId> tokens) const;
  // The page that hits get for this one's text, or nothing if that is not published.
  std::optional<PageId> Listed(PageId page) { return index_.List(page); }

 private:
  struct Page : boost::intrusive::list_base_hook<> {
    int holders = 0;
    // Of their slots, which names the last one left.
    int holders_xor = 0;
  };
  struct Slot {
    std::vector<PageId> pages;
    int shared = 0;
    // Its first pages have names, of which this is the last.
    int named = 0;
    PageHash last_name;
  };

  // Calls visit(page, its hash) for each cached page of a prefix, while that returns true.
  template <typename Visit>
  void ForEachMatch(const Request& request, std::span<const TokenId> tokens,
                    const Visit& visit) const;
  PageId TakeFreePage();
  void Hold(int slot, PageId id);
  void Retire(PageId id);

  bool caches_prefixes_;
  PrefixIndex index_;
  std::vector<Page> pages_;
  std::vector<Slot> slots_;
  // A stack, so that on the CPU the pages already in memory are reused first.
  std::vector<PageId> blank_;
  // Least recently used first.
  boost::intrusive::list<Page> cached_;
};

}  // namespace outrider
