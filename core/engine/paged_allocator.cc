#include "core/engine/paged_allocator.h"

#include <fmt/core.h>

#include <algorithm>

#include "outrider/error.h"

namespace outrider {

PagedAllocator::PagedAllocator(const HostContext& context, bool caches_prefixes)
    : caches_prefixes_(caches_prefixes),
      index_(context.page_count, context.lookahead_tokens),
      pages_(context.page_count),
      slots_(context.limits.pass.requests) {
  for (PageId page = context.page_count - 1; page > kNullPage; --page) blank_.push_back(page);
}

void PagedAllocator::Reserve(int slot, int entries) {
  const int missing = PagesFor(entries) - static_cast<int>(slots_[slot].pages.size());
  if (missing > FreePages()) {
    throw Error(fmt::format("{} KV pages were asked for, and {} are free", missing, FreePages()));
  }
  for (int i = 0; i < missing; ++i) Hold(slot, TakeFreePage());
}

// The last page first, so that it is evicted before those that lead to it.
void PagedAllocator::Release(int slot) {
  for (std::vector<PageId>& held = slots_[slot].pages; !held.empty(); held.pop_back()) {
    Page& page = pages_[held.back()];
    page.holders_xor ^= slot;
    if (--page.holders == 1) --slots_[page.holders_xor].shared;
    if (page.holders == 0) Retire(held.back());
  }
  slots_[slot] = {};
}

template <typename Visit>
void PagedAllocator::ForEachMatch(const Request& request, std::span<const TokenId> tokens,
                                  const Visit& visit) const {
  const int length = index_.TextLength();
  PageHash hash = index_.Start(request.cache_salt);
  for (; std::ssize(tokens) >= std::max(length, kPageTokens + 1);
       tokens = tokens.subspan(kPageTokens)) {
    hash = index_.Next(hash, tokens.first(length));
    const std::optional<PageId> page = index_.Find(hash, tokens.first(length));
    if (!page || !visit(*page, hash)) return;
  }
}

std::vector<PageId> PagedAllocator::CachedPrefix(const Request& request,
                                                 std::span<const TokenId> tokens) const {
  std::vector<PageId> cached;
  ForEachMatch(request, tokens, [&](PageId page, const PageHash& /*hash*/) {
    cached.push_back(page);
    return true;
  });
  return cached;
}

PrefixMatch PagedAllocator::FindPrefix(const Request& request,
                                       std::span<const TokenId> tokens) const {
  PrefixMatch match;
  ForEachMatch(request, tokens, [&](PageId page, const PageHash& /*hash*/) {
    match.tokens += kPageTokens;
    if (IsHeld(page)) ++match.pages_in_use;
    return true;
  });
  return match;
}

void PagedAllocator::ReusePrefix(int slot, const Request& request, std::span<const TokenId> tokens,
                                 int count) {
  Slot& state = slots_[slot];
  ForEachMatch(request, tokens, [&](PageId page, const PageHash& hash) {
    if (state.named * kPageTokens >= count) return false;
    if (pages_[page].holders == 0) cached_.erase(cached_.iterator_to(pages_[page]));
    Hold(slot, page);
    ++state.named;
    state.last_name = hash;
    return true;
  });
}

void PagedAllocator::Publish(int slot, const Request& request, std::span<const TokenId> tokens,
                             int computed) {
  if (!caches_prefixes_) return;
  Slot& state = slots_[slot];
  const int length = index_.TextLength();
  for (int first = state.named * kPageTokens;
       first + kPageTokens <= computed && first + length <= std::ssize(tokens);
       first += kPageTokens) {
    const std::span<const TokenId> text = tokens.subspan(first, length);
    state.last_name =
        index_.Next(first == 0 ? index_.Start(request.cache_salt) : state.last_name, text);
    index_.Name(state.pages[state.named++], state.last_name, text);
  }
}

PageId PagedAllocator::TakeFreePage() {
  if (!blank_.empty()) {
    const PageId page = blank_.back();
    blank_.pop_back();
    return page;
  }
  const auto page = static_cast<PageId>(&cached_.front() - pages_.data());
  cached_.pop_front();
  index_.Forget(page);
  return page;
}

void PagedAllocator::Hold(int slot, PageId id) {
  Page& page = pages_[id];
  if (page.holders == 1) ++slots_[page.holders_xor].shared;
  if (++page.holders > 1) ++slots_[slot].shared;
  page.holders_xor ^= slot;
  slots_[slot].pages.push_back(id);
}

// Requests that ran side by side may have computed the same text. One copy stays, as just used.
void PagedAllocator::Retire(PageId id) {
  const std::optional<PageId> listed = index_.List(id);
  if (listed != id) {
    index_.Forget(id);
    blank_.push_back(id);
  }
  if (!listed || pages_[*listed].holders > 0) return;
  Page& kept = pages_[*listed];
  if (kept.is_linked()) cached_.erase(cached_.iterator_to(kept));
  cached_.push_back(kept);
}

}  // namespace outrider
