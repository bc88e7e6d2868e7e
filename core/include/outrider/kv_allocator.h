#pragma once

#include <span>

#include "outrider/request.h"
#include "outrider/types.h"

namespace outrider {

struct PrefixMatch {
  int tokens = 0;
  // Those of its pages that a slot holds. The others count as free until they are reused.
  int pages_in_use = 0;
};

// Keeps the books on page ids, from 1 to HostContext::page_count - 1; it never touches their
// memory. An id names a page in the target's KV and in every proposer's. Called on the engine's
// thread.
class KVAllocator {
 public:
  virtual ~KVAllocator() = default;

  // How many more pages Reserve can hand out.
  virtual int FreePages() const = 0;
  // A slot's pages in order. Valid until the next change to that slot.
  virtual std::span<const PageId> Pages(int slot) const = 0;
  // Adds pages until the slot has room for `entries` tokens. Throws Error, and changes nothing, if
  // too few are free. Rejected drafts need no undoing: their entries are overwritten.
  virtual void Reserve(int slot, int entries) = 0;
  virtual void Release(int slot) = 0;

  // An allocator that reuses computed pages overrides the rest. Proposers' state lies in the same
  // pages, so it must heed HostContext::lookahead_tokens, and Request::cache_salt.

  // The whole pages already computed for a prefix of `tokens` that is shorter than all of them.
  virtual PrefixMatch FindPrefix(const Request& /*request*/,
                                 std::span<const TokenId> /*tokens*/) const {
    return {};
  }
  // Gives an empty slot the pages of the first `count` tokens, which FindPrefix has offered since
  // the last Reserve.
  virtual void ReusePrefix(int /*slot*/, const Request& /*request*/,
                           std::span<const TokenId> /*tokens*/, int /*count*/) {}
  // How many of a slot's pages others hold too, so that Release would not free them.
  virtual int SharedPages(int /*slot*/) const { return 0; }
  // The slot's KV for the first `computed` of `tokens` will not change again.
  virtual void Publish(int /*slot*/, const Request& /*request*/,
                       std::span<const TokenId> /*tokens*/, int /*computed*/) {}
};

}  // namespace outrider
