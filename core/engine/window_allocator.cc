#include "core/engine/window_allocator.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "outrider/error.h"

namespace outrider {

WindowAllocator::WindowAllocator(const HostContext& context, const WindowLayout& layout,
                                 bool caches_prefixes)
    : layout_(layout),
      pages_(context, caches_prefixes),
      windows_(context.page_count),
      slots_(context.limits.pass.requests) {
  // Rows read it in the place of parts that are gone, and warming up has written to it.
  windows_[kNullPage].is_new = true;
  NoteChange(kNullPage);
}

int WindowAllocator::FreePages() const {
  const auto idle = static_cast<int>(passed_.size() + valued_.size());
  return (pages_.FreePages() + idle * layout_.parts) / (layout_.parts + 1);
}

void WindowAllocator::Reserve(int slot, int entries) {
  const int missing = PagesFor(entries) - static_cast<int>(Pages(slot).size());
  if (missing > FreePages()) {
    throw Error(fmt::format("{} KV pages were asked for, and {} are free", missing, FreePages()));
  }
  for (int i = 0; i < missing; ++i) {
    MakeRoomForOne();
    pages_.Reserve(slot, static_cast<int>(Pages(slot).size()) * kPageTokens + 1);
    const PageId page = Pages(slot).back();
    Drop(page);
    Window& window = windows_[page];
    for (PageId& part : std::span(window.parts).first(layout_.parts)) {
      MakeRoomForOne();
      part = pages_.Lend();
      Drop(part);
    }
    window.holders = 1;
    window.ends_a_hit = false;
    window.is_new = true;
    NoteChange(page);
  }
}

void WindowAllocator::Release(int slot) {
  for (int index = slots_[slot].first_held; index < std::ssize(Pages(slot)); ++index)
    LetGo(slot, index, /*is_last=*/true);
  pages_.Release(slot);
  slots_[slot] = {};
}

PrefixMatch WindowAllocator::FindPrefix(const Request& request,
                                        std::span<const TokenId> tokens) const {
  const std::vector<PageId> cached = pages_.CachedPrefix(request, tokens);
  int count = 0;
  for (int end = 1, after_gap = 0; end <= std::ssize(cached); ++end) {
    if (!windows_[cached[end - 1]].Exists()) after_gap = end;
    if (after_gap <= layout_.FirstSeen(end * kPageTokens)) count = end;
  }
  int taken = 0;
  for (int index = 0; index < count; ++index) {
    if (!pages_.IsHeld(cached[index])) ++taken;
    if (index >= layout_.FirstSeen(count * kPageTokens) && windows_[cached[index]].holders == 0)
      taken += layout_.parts;
  }
  return {count * kPageTokens, count - CeilDiv(taken, layout_.parts + 1)};
}

void WindowAllocator::ReusePrefix(int slot, const Request& request, std::span<const TokenId> tokens,
                                  int count) {
  pages_.ReusePrefix(slot, request, tokens, count);
  Slot& state = slots_[slot];
  state.first_held = layout_.FirstSeen(count);
  state.published = count / kPageTokens;
  for (const PageId page : Pages(slot).subspan(state.first_held)) {
    Window& window = windows_[page];
    if (window.holders++ == 0) ListOf(window).erase(Windows::s_iterator_to(window));
  }
  // A chat's turn goes on from there once, and many go on from a system prompt.
  if (std::exchange(windows_[Pages(slot).back()].ends_a_hit, true))
    state.junction = state.published;
}

int WindowAllocator::SharedPages(int slot) const {
  const auto held = static_cast<int>(Pages(slot).size());
  const int shared = pages_.SharedPages(slot);
  const std::span<const PageId> in_window = Pages(slot).subspan(slots_[slot].first_held);
  const auto is_own = [&](PageId page) { return windows_[page].holders == 1; };
  const auto own = static_cast<int>(shared == 0 ? std::ssize(in_window)
                                                : std::ranges::count_if(in_window, is_own));
  return held - (held - shared + own * layout_.parts) / (layout_.parts + 1);
}

void WindowAllocator::Publish(int slot, const Request& request, std::span<const TokenId> tokens,
                              int computed) {
  pages_.Publish(slot, request, tokens, computed);
  Slot& state = slots_[slot];
  state.prompt_end = static_cast<int>(request.prompt.size()) / kPageTokens;
  for (const PageId page : Pages(slot).subspan(state.published)) {
    const std::optional<PageId> listed = pages_.Listed(page);
    if (!listed) break;
    ++state.published;
    // It has computed again what was cached, as far as a hit would have gone with its window.
    if (*listed != page) state.junction = state.published;
  }
}

void WindowAllocator::MoveWindow(int slot, int computed) {
  for (int& first = slots_[slot].first_held; first < layout_.FirstHeld(computed); ++first)
    LetGo(slot, first, /*is_last=*/false);
}

std::vector<WindowPage> WindowAllocator::TakeChanges() {
  std::vector<WindowPage> changes;
  changes.reserve(changed_.size());
  for (const PageId page : changed_) {
    Window& window = windows_[page];
    window.has_changed = false;
    changes.push_back({page, std::exchange(window.is_new, false), window.parts});
  }
  changed_.clear();
  return changes;
}

std::vector<WindowPage> WindowAllocator::TrialPages() const {
  std::vector<WindowPage> trial(FreePages());
  const auto count = static_cast<int>(trial.size());
  for (int index = 0; index < count; ++index) {
    trial[index].page = index + 1;
    for (int part = 0; part < layout_.parts; ++part)
      trial[index].parts[part] = count + 1 + index * layout_.parts + part;
  }
  return trial;
}

PageId WindowAllocator::PageOf(const Window& window) const {
  return static_cast<PageId>(&window - windows_.data());
}

void WindowAllocator::LetGo(int slot, int index, bool is_last) {
  const PageId page = Pages(slot)[index];
  if (--windows_[page].holders > 0) return;
  const Slot& state = slots_[slot];
  const auto leads_to = [&](int end) {
    return index < end && index >= layout_.FirstHeld(end * kPageTokens);
  };
  const bool is_valued = is_last || leads_to(state.prompt_end) || leads_to(state.junction);
  const std::optional<PageId> listed = pages_.Listed(page);
  if (!listed) return Drop(page);

  // Of two pages with the same text, only the listed one stays cached.
  Window& kept = windows_[*listed];
  if (*listed != page) {
    if (!kept.Exists()) {
      kept.parts = std::exchange(windows_[page].parts, {});
      NoteChange(page);
      NoteChange(*listed);
    }
    Drop(page);
    kept.ends_a_hit |= index + 1 == state.junction;
  }
  if (kept.holders == 0) Idle(kept, is_valued || (kept.is_linked() && kept.is_valued));
}

void WindowAllocator::Idle(Window& window, bool is_valued) {
  if (window.is_linked()) ListOf(window).erase(Windows::s_iterator_to(window));
  window.is_valued = is_valued;
  ListOf(window).push_back(window);
}

// Valued parts otherwise go with their page, when that is the least recently used.
void WindowAllocator::MakeRoomForOne() {
  if (pages_.BlankPages() > 0) return;
  if (!passed_.empty()) return Drop(PageOf(passed_.front()));
  if (pages_.FreePages() == 0) Drop(PageOf(valued_.front()));
}

// Nobody may hold its parts.
void WindowAllocator::Drop(PageId page) {
  Window& window = windows_[page];
  if (!window.Exists()) return;
  if (window.is_linked()) ListOf(window).erase(Windows::s_iterator_to(window));
  for (const PageId part : std::span(window.parts).first(layout_.parts)) pages_.TakeBack(part);
  window.parts = {};
  window.is_new = false;
  NoteChange(page);
}

void WindowAllocator::NoteChange(PageId page) {
  if (!std::exchange(windows_[page].has_changed, true)) changed_.push_back(page);
}

}  // namespace outrider
