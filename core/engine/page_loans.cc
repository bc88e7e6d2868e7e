#include "core/engine/page_loans.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace outrider {
namespace {

constexpr int kRequestsInACrowd = 32;
constexpr double kFreeShareInACrowd = 2.0 / 3;

}  // namespace

std::optional<LoanLayout> LoanLayout::Of(const MemoryNeeds& target, const MemoryNeeds& proposer) {
  if (target.kv_layers == 0 || proposer.kv_layers == 0) return std::nullopt;
  const size_t wide = target.bytes_per_token / target.kv_layers;
  const size_t narrow = proposer.bytes_per_token / proposer.kv_layers;
  const LoanLayout layout = {target.kv_layers / proposer.kv_layers,
                             static_cast<int>(wide / narrow)};
  const bool fills_most =
      4 * proposer.bytes_per_token * layout.Parts() >= 3 * target.bytes_per_token;
  return wide % narrow == 0 && fills_most ? std::optional(layout) : std::nullopt;
}

PageLoans::PageLoans(PagedAllocator& allocator, FilledPages& filled, const LoanLayout& layout,
                     int page_count, int slots, std::function<void(PageId)> wipe)
    : allocator_(allocator),
      filled_(filled),
      layout_(layout),
      wipe_(std::move(wipe)),
      pages_(page_count),
      owners_(pages_.size() * layout.Parts(), kNullPage),
      slots_(slots) {}

bool PageLoans::Affords(int slot, int count) const {
  const int covered = static_cast<int>(slots_[slot].own.size());
  const int loans = CeilDiv(count, layout_.Parts()) - CeilDiv(covered, layout_.Parts());
  return loans <= std::max(Room(), 0);
}

bool PageLoans::Cover(int slot, std::span<const PageId> pages) {
  const std::vector<PageId>& loans = slots_[slot].loans;
  for (Reuse(slot, pages); loans.size() < pages.size(); Reuse(slot, pages)) {
    const PageId page = pages[loans.size()];
    const int part = static_cast<int>(loans.size()) % layout_.Parts();
    // Another text that goes on from the same prefix may have that part.
    const bool follows = part > 0 && Owner(loans.back(), part) == kNullPage;
    const PageId loan = follows ? loans.back() : Borrow();
    if (loan == kNullPage) return false;
    Owner(loan, part) = page;
    ++pages_[loan].parts;
    pages_[page].loan = loan;
    pages_[page].part = part;
  }
  return true;
}

std::span<const PageId> PageLoans::Reuse(int slot, std::span<const PageId> pages) {
  for (size_t i = slots_[slot].own.size(); i < pages.size(); ++i) {
    if (pages_[pages[i]].loan == kNullPage) return pages.first(i);
    Use(slot, pages[i]);
  }
  return pages;
}

void PageLoans::CoverTrial(int slot, std::span<const PageId> pages) {
  slots_[slot].own.clear();
  for (const PageId page : pages) {
    const PageId loan = static_cast<PageId>(pages_.size()) - CeilDiv(page, layout_.Parts());
    pages_[loan].has_proposers_kv = true;
    slots_[slot].own.push_back(layout_.Part(loan, page % layout_.Parts()));
  }
}

void PageLoans::Release(int slot) {
  for (const PageId loan : slots_[slot].loans) idle_ += --pages_[loan].users == 0 ? 1 : 0;
  slots_[slot] = {};
}

// In a burst, prompts and paused chats need the pages more than drafts do. A few long requests are
// no burst, and would take long to replay.
bool PageLoans::IsCrowded() const {
  if (FreePages() >= kFreeShareInACrowd * static_cast<double>(pages_.size())) return false;
  const auto runs = [&](int slot) { return !allocator_.Pages(slot).empty(); };
  return std::ranges::count_if(std::views::iota(0, static_cast<int>(slots_.size())), runs) >=
         kRequestsInACrowd;
}

bool PageLoans::MakeRoom(int pages) {
  if (allocator_.BlankPages() >= pages) return true;
  const auto free = IsCrowded() ? &PagedAllocator::BlankPages : &PagedAllocator::FreePages;
  while (idle_ > 0 && (allocator_.*free)() < pages) {
    const PageId loan = next_to_end_ = (next_to_end_ + 1) % static_cast<PageId>(pages_.size());
    if (pages_[loan].users > 0) continue;
    for (int part = 0; pages_[loan].parts > 0; ++part) DropState(Owner(loan, part));
  }
  return allocator_.FreePages() >= pages;
}

void PageLoans::Reassign(std::span<const PageId> pages) {
  for (const PageId page : pages) {
    DropState(page);
    Convert(page, false);
  }
}

PageId PageLoans::Borrow() {
  if (Room() <= 0 || !MakeRoom(1)) return kNullPage;
  const PageId loan = allocator_.Lend();
  DropState(loan);
  Convert(loan, true);
  ++idle_;
  return loan;
}

void PageLoans::Use(int slot, PageId page) {
  const PageId loan = pages_[page].loan;
  if (pages_[loan].users++ == 0) --idle_;
  slots_[slot].loans.push_back(loan);
  slots_[slot].own.push_back(layout_.Part(loan, pages_[page].part));
}

// No slot may be using it.
void PageLoans::DropState(PageId page) {
  const PageId loan = std::exchange(pages_[page].loan, kNullPage);
  if (loan == kNullPage) return;
  filled_.Clear({&page, 1});
  Owner(loan, pages_[page].part) = kNullPage;
  if (--pages_[loan].parts > 0) return;
  --idle_;
  allocator_.TakeBack(loan);
}

void PageLoans::Convert(PageId page, bool for_proposer) {
  if (std::exchange(pages_[page].has_proposers_kv, for_proposer) != for_proposer) wipe_(page);
}

}  // namespace outrider
