#pragma once

#include <vector>

#include "core/engine/proposer_list.h"
#include "core/engine/request_queue.h"
#include "core/engine/sequence.h"
#include "core/engine/state_cache.h"
#include "core/engine/window_allocator.h"
#include "outrider/context.h"
#include "outrider/kv_allocator.h"
#include "outrider/scheduler.h"

namespace outrider {

// Caps every draft's depth while at least this many requests run.
struct LoadLimit {
  int from_running = 1;
  int max_depth = 0;
};

// Shows the requests to the scheduler, and is the one place where slots and pages change hands.
class RequestTable {
 public:
  // The references must outlive it. `windows` is null, or is the allocator.
  RequestTable(const Limits& limits, std::vector<LoadLimit> load_limits, KVAllocator& allocator,
               WindowAllocator* windows, ProposerList& proposers, StateCache& states);

  bool Empty() const { return queue_.Size() == 0; }
  int Running() const { return static_cast<int>(running_.size()); }
  int Waiting() const { return queue_.Size() - Running(); }
  // With those that a proposer has borrowed for no running request.
  int FreePages() const;
  int64_t Preemptions() const { return preemptions_; }

  // Throws Error if an id is taken.
  void Add(RequestGroup request) { queue_.Add(std::move(request)); }
  // Does nothing for an id that it does not hold.
  void Remove(RequestId id, EndReason why);

  // Valid until the next call of any method that changes the table.
  SchedulerView View();
  // Preempts, admits and reserves pages. A request that is paused gets no task. Throws Error if the
  // plan breaks the Scheduler's contract.
  std::vector<Task> Apply(const StepPlan& plan);
  // Likewise, for waiting requests that join a plan which has been applied.
  std::vector<Task> ApplyLate(const StepPlan& plan, std::span<const Assignment> late);
  // Call it last in a step: it removes the requests that have ended.
  void Settle(std::span<const Task> tasks);
  // Oldest first.
  std::span<Sequence* const> RunningSequences() const { return running_; }

 private:
  RequestView Describe(const Sequence& sequence) const;
  Sequence& Find(RequestId id);
  void Preempt(Sequence& sequence);
  std::span<Sequence* const> OfferPrefixes(std::span<Sequence* const> line);
  int PagesOnOffer() const;
  int ReturnedPages(int computed, int length) const;
  void Admit(Sequence& sequence);
  void Reserve(Task& task);
  bool MakeRoom(int pages);
  void KeepPagesOwed();
  void Vacate(Sequence& sequence, EndReason why);
  std::vector<Task> Start(std::span<const Assignment> run);
  void CheckTotals(std::span<const Assignment> applied, std::span<const Assignment> run);

  Limits limits_;
  std::vector<LoadLimit> load_limits_;
  // As of the last View, so that a plan is checked against what its scheduler saw.
  int depth_under_load_ = kMaxDraftNodes;
  KVAllocator& allocator_;
  WindowAllocator* windows_;
  ProposerList& proposers_;
  StateCache& states_;
  RequestQueue queue_;
  std::vector<Sequence*> running_;
  std::vector<int> free_slots_;
  std::vector<RequestView> views_;
  int64_t preemptions_ = 0;
};

}  // namespace outrider
