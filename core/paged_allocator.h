#pragma once

#include <vector>

#include "outrider/context.h"
#include "outrider/kv_allocator.h"

namespace outrider {

// The built-in allocator: a free list, with each page held by one request at a time.
class PagedAllocator final : public KVAllocator {
 public:
  explicit PagedAllocator(const HostContext& context);

  int FreePages() const override { return static_cast<int>(free_.size()); }
  std::span<const PageId> Pages(int slot) const override { return held_[slot]; }
  void Reserve(int slot, int entries) override;
  void Release(int slot) override;

 private:
  // A stack, so that on the CPU the pages already in memory are reused first.
  std::vector<PageId> free_;
  std::vector<std::vector<PageId>> held_;
};

}  // namespace outrider
