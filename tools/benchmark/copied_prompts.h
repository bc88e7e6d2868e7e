#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/engine/paged_allocator.h"
#include "outrider/model.h"

namespace outrider::benchmark {

// Spares a benchmark all long prefills but one: a new request gets a copy of the KV of the longest
// that runs, whatever its tokens. Shared pages would not do, since L2 would then serve them.
class CopiedPrompts final : public KVAllocator {
 public:
  // `target` must outlive it. Nothing is copied while it is null.
  CopiedPrompts(const HostContext& context, Model* const& target)
      : pages_(context, /*caches_prefixes=*/false),
        target_(target),
        most_moves_(context.limits.pass.rows),
        computed_(context.limits.pass.requests) {}

  int FreePages() const override { return pages_.FreePages(); }
  std::span<const PageId> Pages(int slot) const override { return pages_.Pages(slot); }
  void Reserve(int slot, int entries) override { pages_.Reserve(slot, entries); }
  void Release(int slot) override {
    pages_.Release(slot);
    computed_[slot] = 0;
  }

  PrefixMatch FindPrefix(const Request& /*request*/,
                         std::span<const TokenId> tokens) const override {
    if (target_ == nullptr) return {};
    const int most = std::min(std::ranges::max(computed_), static_cast<int>(tokens.size()) - 1);
    return {most / kPageTokens * kPageTokens};
  }

  void ReusePrefix(int slot, const Request& /*request*/, std::span<const TokenId> /*tokens*/,
                   int count) override {
    const auto longest = static_cast<int>(std::ranges::max_element(computed_) - computed_.begin());
    Reserve(slot, count);
    std::vector<KvMove> moves;
    for (int entry = 0; entry < count; ++entry) {
      moves.push_back({PoolIndex(Pages(longest), entry), PoolIndex(Pages(slot), entry)});
      if (std::ssize(moves) < most_moves_ && entry + 1 < count) continue;
      target_->MoveKv(moves);
      moves.clear();
    }
  }

  void Publish(int slot, const Request& /*request*/, std::span<const TokenId> /*tokens*/,
               int computed) override {
    computed_[slot] = computed;
  }

 private:
  PagedAllocator pages_;
  Model* const& target_;
  int most_moves_;
  // By slot.
  std::vector<int> computed_;
};

}  // namespace outrider::benchmark
