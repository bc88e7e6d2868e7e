#pragma once

#include <array>
#include <boost/intrusive/list.hpp>
#include <span>
#include <vector>

#include "core/engine/paged_allocator.h"
#include "core/engine/window_layout.h"
#include "core/internal/model.h"

namespace outrider {

// The built-in allocator for a target whose sliding windows give their pages back. It lends each
// page the parts of a WindowPage, which a request holds only while its window covers that page.
// Counts of pages are WindowLayout's.
//
// Parts that nobody holds count as free, and stay cached. A prefix hit is cut back to the last page
// that ends a whole window of them. So those where a hit is likely to end outlast all others.
class WindowAllocator final : public KVAllocator {
 public:
  // `context` counts the pool's own pages.
  WindowAllocator(const HostContext& context, const WindowLayout& layout, bool caches_prefixes);

  int FreePages() const override;
  std::span<const PageId> Pages(int slot) const override { return pages_.Pages(slot); }
  void Reserve(int slot, int entries) override;
  void Release(int slot) override;

  PrefixMatch FindPrefix(const Request& request, std::span<const TokenId> tokens) const override;
  void ReusePrefix(int slot, const Request& request, std::span<const TokenId> tokens,
                   int count) override;
  int SharedPages(int slot) const override;
  void Publish(int slot, const Request& request, std::span<const TokenId> tokens,
               int computed) override;

  const WindowLayout& Layout() const { return layout_; }
  // Call it after each pass, once the slot's pages are published.
  void MoveWindow(int slot, int computed);
  // What the target must hear before its next pass.
  std::vector<WindowPage> TakeChanges();
  // For a TrialStep, which has the first pages of an empty pool.
  std::vector<WindowPage> TrialPages() const;

 private:
  struct Window : boost::intrusive::list_base_hook<> {
    bool Exists() const { return parts.front() != kNullPage; }

    std::array<PageId, kMostWindowParts> parts = {};
    int holders = 0;
    // Which list it is in, if nobody holds it.
    bool is_valued = false;
    // Whether requests have parted ways at its end.
    bool ends_a_hit = false;
    // Since TakeChanges.
    bool has_changed = false;
    bool is_new = false;
  };
  // All count pages.
  struct Slot {
    int first_held = 0;
    int published = 0;
    // Where the next turn of its chat will leave its text, and where it left that of others.
    int prompt_end = 0;
    int junction = 0;
  };
  using Windows = boost::intrusive::list<Window>;

  Windows& ListOf(const Window& window) { return window.is_valued ? valued_ : passed_; }
  PageId PageOf(const Window& window) const;
  void LetGo(int slot, int index, bool is_last);
  void Idle(Window& window, bool is_valued);
  void MakeRoomForOne();
  void Drop(PageId page);
  void NoteChange(PageId page);

  WindowLayout layout_;
  PagedAllocator pages_;
  // By page.
  std::vector<Window> windows_;
  std::vector<Slot> slots_;
  // Those that nobody holds, least recently used first.
  Windows passed_;
  Windows valued_;
  std::vector<PageId> changed_;
};

}  // namespace outrider
