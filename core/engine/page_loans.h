#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/engine/filled_pages.h"
#include "core/engine/paged_allocator.h"
#include "outrider/memory_needs.h"

namespace outrider {

// How a proposer's pool of KV lies over the target's. Both are laid out as [layer][page]. Each of
// the proposer's layers spans `layers` of the target's, in each of which a page of the target's has
// room for `across` of the proposer's. Plain data.
struct LoanLayout {
  // Nothing, unless the proposer's pages fill most of the target's.
  static std::optional<LoanLayout> Of(const MemoryNeeds& target, const MemoryNeeds& proposer);

  // How many of the proposer's pages one of the target's holds.
  int Parts() const { return layers * across; }
  // The proposer's id for one of them.
  PageId Part(PageId lent, int part) const {
    return (part / across * pool_pages + lent) * across + part % across;
  }
  // How many of `pages` requests can hold, if the others are lent for them.
  int WithState(int pages) const { return pages - CeilDiv(pages, Parts() + 1); }

  int layers = 1;
  int across = 1;
  // All that the target has, kNullPage included.
  int pool_pages = 0;
};

// Lends pages of the target's pool to one proposer, for the requests whose state it keeps. The
// others then cost what they would with no proposer.
//
// A loan holds the state of consecutive pages of a request, and lasts while one of them is cached.
// One that no running request uses counts as free.
class PageLoans {
 public:
  // `filled` is the proposer's, and hears of state that is lost. Both must outlive it. `wipe` must
  // zero a page, whose KV the next user could otherwise read as NaN.
  PageLoans(PagedAllocator& allocator, FilledPages& filled, const LoanLayout& layout,
            int page_count, int slots, std::function<void(PageId)> wipe);

  const LoanLayout& Layout() const { return layout_; }
  // The proposer's ids for a slot's first pages.
  std::span<const PageId> Pages(int slot) const { return slots_[slot].own; }
  // The allocator's, and those that are lent to no running request.
  int FreePages() const { return allocator_.FreePages() + idle_; }

  // What a scheduler may give out of them. That leaves room for loans, unless the pool is crowded.
  int PagesOnOffer() const { return IsCrowded() ? FreePages() : layout_.WithState(FreePages()); }

  // No loan takes the last so many free pages.
  void KeepFree(int pages) { kept_ = pages; }
  // Whether there is room for the state of a slot's first `count` pages.
  bool Affords(int slot, int count) const;
  // Extends Pages(slot) to all of `pages`, or returns false for want of room.
  bool Cover(int slot, std::span<const PageId> pages);
  // The same, as far as they have loans already. Returns those of them that are covered.
  std::span<const PageId> Reuse(int slot, std::span<const PageId> pages);
  // As Cover, for a TrialStep, whose pages the allocator knows nothing of. Those may be the first
  // LoanLayout::WithState of the pool.
  void CoverTrial(int slot, std::span<const PageId> pages);
  void Release(int slot);

  // Ends idle loans until the allocator has so many pages free, or returns false. In a crowded
  // pool they also end before any cached page is evicted.
  bool MakeRoom(int pages);
  // Call it for the pages that the allocator has just given to a request.
  void Reassign(std::span<const PageId> pages);

 private:
  struct Page {
    // Where its state lies, or kNullPage.
    PageId loan = kNullPage;
    int part = 0;
    // While it is lent: its parts in use, and how often slots list one.
    int parts = 0;
    int users = 0;
    bool has_proposers_kv = false;
  };
  struct Slot {
    std::vector<PageId> own;
    std::vector<PageId> loans;
  };

  PageId& Owner(PageId loan, int part) { return owners_[loan * layout_.Parts() + part]; }
  int Room() const { return FreePages() - kept_; }
  bool IsCrowded() const;
  PageId Borrow();
  void Use(int slot, PageId page);
  void DropState(PageId page);
  void Convert(PageId page, bool for_proposer);

  PagedAllocator& allocator_;
  FilledPages& filled_;
  LoanLayout layout_;
  std::function<void(PageId)> wipe_;
  std::vector<Page> pages_;
  // For each part of each page, whose state it holds.
  std::vector<PageId> owners_;
  std::vector<Slot> slots_;
  int idle_ = 0;
  int kept_ = 0;
  // Where the search for an idle loan goes on.
  PageId next_to_end_ = 0;
};

}  // namespace outrider
