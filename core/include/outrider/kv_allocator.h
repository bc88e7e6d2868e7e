#pragma once

#include <span>

#include "outrider/request.h"
#include "outrider/types.h"

namespace outrider {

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

  // An allocator that reuses computed pages overrides both of these. It is offered a request's
  // first chunk only, and what it matches is the target's KV: proposers start from nothing.

  // Gives an empty slot the whole pages already computed for a prefix of `tokens`, and returns how
  // many tokens they hold.
  virtual int MatchPrefix(int /*slot*/, const Request& /*request*/,
                          std::span<const TokenId> /*tokens*/) {
    return 0;
  }
  // The slot's KV for the first `computed` of `tokens` will not change again.
  virtual void Publish(int /*slot*/, const Request& /*request*/,
                       std::span<const TokenId> /*tokens*/, int /*computed*/) {}
};

}  // namespace outrider
