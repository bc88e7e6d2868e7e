#include "core/paged_allocator.h"

#include <fmt/core.h>

#include "outrider/error.h"

namespace outrider {

PagedAllocator::PagedAllocator(const HostContext& context) : held_(context.limits.pass.requests) {
  for (PageId page = context.page_count - 1; page > kNullPage; --page) free_.push_back(page);
}

void PagedAllocator::Reserve(int slot, int entries) {
  std::vector<PageId>& pages = held_[slot];
  const int missing = PagesFor(entries) - static_cast<int>(pages.size());
  if (missing > FreePages()) {
    throw Error(fmt::format("{} KV pages were asked for, and {} are free", missing, FreePages()));
  }
  for (int i = 0; i < missing; ++i) {
    pages.push_back(free_.back());
    free_.pop_back();
  }
}

void PagedAllocator::Release(int slot) {
  free_.insert(free_.end(), held_[slot].rbegin(), held_[slot].rend());
  held_[slot].clear();
}

}  // namespace outrider
