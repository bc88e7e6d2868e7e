#include "core/engine/request_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <string_view>
#include <utility>

#include "core/engine/free_draft.h"
#include "outrider/error.h"

namespace outrider {
namespace {

void RequireOfPlan(bool holds, std::string_view fault) {
  if (!holds) throw Error(fmt::format("the scheduler's plan is invalid: {}", fault));
}

void CheckAssignment(const RequestView& view, const Assignment& assignment) {
  RequireOfPlan(assignment.tokens >= 1 && assignment.tokens <= view.length - view.computed,
                "a chunk is empty or longer than its request");
  RequireOfPlan(assignment.depth >= 0 && assignment.depth <= view.max_depth &&
                    assignment.lead_depth >= 0 && assignment.lead_depth <= view.lead_depth &&
                    assignment.nodes >= 1 &&
                    assignment.nodes <= std::max(view.max_nodes, view.free_tokens + 1),
                "a draft is larger than its request allows");
  RequireOfPlan(assignment.catch_up >= 0 && assignment.catch_up <= view.backlog,
                "it grants more catching up than the backlog");
  RequireOfPlan(assignment.replay >= 0 && assignment.replay <= view.unobserved,
                "it replays more than is unobserved");
}

}  // namespace

RequestTable::RequestTable(const Limits& limits, std::vector<LoadLimit> load_limits,
                           KVAllocator& allocator, WindowAllocator* windows,
                           ProposerList& proposers, StateCache& states)
    : limits_(limits),
      load_limits_(std::move(load_limits)),
      allocator_(allocator),
      windows_(windows),
      proposers_(proposers),
      states_(states),
      queue_(limits.pass, allocator) {
  for (int slot = limits.pass.requests - 1; slot >= 0; --slot) free_slots_.push_back(slot);
}

void RequestTable::Remove(RequestId id, EndReason why) {
  Sequence* sequence = queue_.Find(id);
  if (sequence != nullptr && sequence->residence) Vacate(*sequence, why);
  queue_.Remove(id);
}

void RequestTable::Settle(std::span<const Task> tasks) {
  for (const Task& task : tasks) {
    queue_.Served(task);
    if (windows_ != nullptr) windows_->MoveWindow(task.State().slot, task.sequence->Computed());
    if (task.end) Remove(task.assignment.id, *task.end);
    if (task.failure) Remove(task.assignment.id, EndReason::kCancelled);
  }
}

RequestView RequestTable::Describe(const Sequence& sequence) const {
  RequestView view = {&sequence.request, sequence.Length(), sequence.Computed()};
  view.scores_prompt = sequence.ScoresPrompt();
  view.tier = sequence.tier;
  view.place = sequence.place;
  view.paused = sequence.Paused();
  if (sequence.residence) {
    view.pages = static_cast<int>(allocator_.Pages(sequence.residence->slot).size());
    view.shared_pages = allocator_.SharedPages(sequence.residence->slot);
    view.unobserved = proposers_.Unobserved(sequence);
    view.free_tokens = FreeDepth(sequence, std::min(depth_under_load_, limits_.DeepestDraft()));
    // No pass of a proposer's could go further.
    if (view.free_tokens < limits_.draft_depth)
      proposers_.Describe(sequence, depth_under_load_, view);
  } else {
    view.computed = sequence.offered.tokens;
    view.pages = view.shared_pages = sequence.offered.pages_in_use;
  }
  view.returned_pages = ReturnedPages(view.computed, view.length);
  return view;
}

int RequestTable::ReturnedPages(int computed, int length) const {
  if (windows_ == nullptr) return 0;
  return PagesFor(length) - PagesFor(computed) - windows_->Layout().PagesToReach(computed, length);
}

// A look-up takes time, so only those at the front that one step could admit get one. Cached rows
// have no logits, so a prompt that is scored gets none. Returns those that may start in this step.
std::span<Sequence* const> RequestTable::OfferPrefixes(std::span<Sequence* const> line) {
  auto slots = std::ssize(free_slots_);
  int64_t rows = limits_.pass.rows;
  int64_t pages = FreePages();
  int reads = states_.SpareReads();
  for (Sequence* const& sequence : line) {
    if (sequence->residence) continue;
    sequence->offered = {};
    sequence->shared_prefix = 0;
    if (slots-- <= 0 || rows <= 0 || pages <= 0) continue;
    if (!sequence->ScoresPrompt()) {
      sequence->offered = allocator_.FindPrefix(sequence->request, sequence->tokens);
    }
    const int shared = sequence->shared_prefix = sequence->offered.tokens;
    if (shared < 0 || shared >= sequence->Length() || shared % kPageTokens != 0) {
      throw Error(fmt::format("the KV allocator offers {} of {} tokens, which is impossible",
                              shared, sequence->Length()));
    }
    const int cached = states_.Resumable(*sequence, shared);
    if (cached > 0 && reads-- == 0) return {line.data(), &sequence};
    if (cached < shared) {
      const auto tokens = std::span(sequence->tokens).first(cached + kPageTokens);
      sequence->offered = allocator_.FindPrefix(sequence->request, tokens);
      if (sequence->offered.tokens != cached) sequence->offered = {};
    }
    rows -= sequence->Length() - cached;
    pages -= PagesFor(sequence->Length()) - sequence->offered.pages_in_use -
             ReturnedPages(cached, sequence->Length());
  }
  return line;
}

int RequestTable::FreePages() const {
  const PageLoans* loans = proposers_.Loans();
  return loans != nullptr ? loans->FreePages() : allocator_.FreePages();
}

// Any request can start alone.
int RequestTable::PagesOnOffer() const {
  const PageLoans* loans = proposers_.Loans();
  return loans == nullptr || running_.empty() ? FreePages() : loans->PagesOnOffer();
}

SchedulerView RequestTable::View() {
  depth_under_load_ = kMaxDraftNodes;
  for (const LoadLimit& limit : load_limits_) {
    if (Running() >= limit.from_running) depth_under_load_ = limit.max_depth;
  }
  const std::span<Sequence* const> line = OfferPrefixes(queue_.Arrange());
  for (Sequence* sequence : running_) {
    proposers_.SkipFilledPages(*sequence, allocator_.Pages(sequence->residence->slot));
  }
  views_.clear();
  for (Sequence* sequence : running_) {
    sequence->residence->depth_under_load = depth_under_load_;
    sequence->residence->max_depth = views_.emplace_back(Describe(*sequence)).max_depth;
  }
  if (!std::ranges::is_sorted(views_, {}, &RequestView::tier)) {
    std::ranges::stable_sort(views_, {}, &RequestView::tier);
  }
  for (const Sequence* sequence : line) {
    if (!sequence->residence) views_.push_back(Describe(*sequence));
  }
  const std::span<const RequestView> views = views_;
  return {views.first(running_.size()), views.subspan(running_.size()), PagesOnOffer(),
          static_cast<int>(free_slots_.size())};
}

std::vector<Task> RequestTable::Apply(const StepPlan& plan) {
  for (const RequestId id : plan.preempt) Preempt(Find(id));
  RequireOfPlan(!plan.run.empty() || !plan.preempt.empty() ||
                    std::ranges::any_of(running_, &Sequence::Paused),
                "it runs nothing, although there is work");
  CheckTotals({}, plan.run);
  return Start(plan.run);
}

std::vector<Task> RequestTable::ApplyLate(const StepPlan& plan, std::span<const Assignment> late) {
  for (const Assignment& assignment : late) {
    RequireOfPlan(!Find(assignment.id).residence, "it admits a request that is running");
  }
  CheckTotals(plan.run, late);
  return Start(late);
}

std::vector<Task> RequestTable::Start(std::span<const Assignment> run) {
  std::vector<Task> tasks;
  tasks.reserve(run.size());
  for (const Assignment& assignment : run) {
    Sequence& sequence = Find(assignment.id);
    if (sequence.Paused()) continue;
    tasks.push_back(
        {.sequence = &sequence, .assignment = assignment, .admitted = !sequence.residence});
    if (!sequence.residence) Admit(sequence);
  }
  // Only now, since it may evict a prefix that was offered.
  for (Task& task : tasks) Reserve(task);
  for (const Task& task : tasks) {
    if (!task.admitted) continue;
    states_.Begin(*task.sequence);
    proposers_.ReusePrefix(*task.sequence, task.pages);
  }
  KeepPagesOwed();
  return tasks;
}

// A request that is alone may need the pages that hold its proposer's state.
bool RequestTable::MakeRoom(int pages) {
  PageLoans* loans = proposers_.Loans();
  if (loans == nullptr) return pages <= allocator_.FreePages();
  for (Sequence* sequence : running_ | std::views::reverse) {
    if (loans->MakeRoom(pages)) return true;
    proposers_.DropState(*sequence);
  }
  return loans->MakeRoom(pages);
}

// So that no loan leads to a preemption in the next step, which is offered only some of the free
// pages.
void RequestTable::KeepPagesOwed() {
  PageLoans* loans = proposers_.Loans();
  if (loans == nullptr) return;
  int owed = 0;
  for (const Sequence* sequence : running_) {
    const auto held = static_cast<int>(allocator_.Pages(sequence->residence->slot).size());
    owed += std::max(PagesFor(sequence->Length() + 1) - held, 0);
  }
  loans->KeepFree(owed + CeilDiv(owed, loans->Layout().Parts()));
}

void RequestTable::Reserve(Task& task) {
  const int slot = task.sequence->residence->slot;
  const auto held = static_cast<int>(allocator_.Pages(slot).size());
  task.Begin();
  const int entries = task.RootPosition() + task.assignment.nodes;
  RequireOfPlan(MakeRoom(PagesFor(entries) - held), "it needs more pages than are free");
  allocator_.Reserve(slot, entries);
  task.pages = allocator_.Pages(slot);
  proposers_.ClearPages(task.pages.subspan(held));
}

Sequence& RequestTable::Find(RequestId id) {
  Sequence* sequence = queue_.Find(id);
  RequireOfPlan(sequence != nullptr, "it names an unknown request");
  return *sequence;
}

void RequestTable::Preempt(Sequence& sequence) {
  RequireOfPlan(sequence.residence.has_value(), "it preempts a request that is not running");
  Vacate(sequence, EndReason::kPreempted);
  ++preemptions_;
}

void RequestTable::Admit(Sequence& sequence) {
  RequireOfPlan(!free_slots_.empty(), "it admits more requests than there are slots");
  const int slot = free_slots_.back();
  free_slots_.pop_back();
  running_.push_back(&sequence);
  queue_.Started(sequence);

  const int cached = std::exchange(sequence.offered, {}).tokens;
  if (cached > 0) allocator_.ReusePrefix(slot, sequence.request, sequence.tokens, cached);
  if (!sequence.cached_tokens) sequence.cached_tokens = cached;
  sequence.residence = Residence{.slot = slot, .computed = cached};
  states_.Read(sequence);
  proposers_.Begin(sequence);
}

void RequestTable::Vacate(Sequence& sequence, EndReason why) {
  if (sequence.grammar) sequence.grammar->StopMask();
  proposers_.End(sequence, why);
  states_.End(sequence);
  allocator_.Release(sequence.residence->slot);
  free_slots_.push_back(sequence.residence->slot);
  sequence.residence.reset();
  std::erase(running_, &sequence);
}

void RequestTable::CheckTotals(std::span<const Assignment> applied,
                               std::span<const Assignment> run) {
  int64_t rows = 0;
  int64_t logit_rows = 0;
  int64_t catch_up = 0;
  int replays = 0;
  std::vector<RequestId> ids;
  const auto add = [&](const Assignment& assignment) {
    const RequestView view = Describe(Find(assignment.id));
    rows += assignment.tokens + assignment.nodes - 1 + assignment.replay;
    replays += assignment.replay > 0 ? 1 : 0;
    logit_rows += view.LogitRows(assignment.tokens, assignment.nodes);
    catch_up += assignment.catch_up;
    ids.push_back(assignment.id);
    return view;
  };
  for (const Assignment& assignment : applied) add(assignment);
  for (const Assignment& assignment : run) CheckAssignment(add(assignment), assignment);
  std::ranges::sort(ids);
  RequireOfPlan(std::ranges::adjacent_find(ids) == ids.end(), "it runs a request twice");
  RequireOfPlan(std::max(rows, catch_up) <= limits_.pass.rows, "it has too many rows");
  RequireOfPlan(replays == 0 || std::ssize(ids) + replays <= limits_.pass.requests,
                "its replays make too many requests");
  RequireOfPlan(logit_rows <= limits_.pass.logit_rows, "it has too many rows with logits");
}

}  // namespace outrider
