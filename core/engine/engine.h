#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/engine/device_history.h"
#include "core/engine/draft_scorer.h"
#include "core/engine/logprob_reader.h"
#include "core/engine/pass_findings.h"
#include "core/engine/progress.h"
#include "core/engine/proposer_list.h"
#include "core/engine/request_table.h"
#include "core/engine/target_pass.h"
#include "core/engine/token_masks.h"
#include "core/internal/model.h"
#include "outrider/context.h"
#include "outrider/kv_allocator.h"
#include "outrider/scheduler.h"
#include "outrider/verifier.h"

namespace outrider {

struct EngineParts {
  // These three must outlive the engine.
  Device& device;
  Model& target;
  Sampler& sampler;
  // The allocator must have pages for one request of the full context.
  Limits limits;
  // kNullPage included.
  int page_count = 0;
  std::vector<ProposerEntry> proposers;
  std::unique_ptr<Verifier> verifier;
  std::unique_ptr<Scheduler> scheduler;
  std::unique_ptr<KVAllocator> allocator;
  // Seeds the seeds of requests that bring none.
  uint64_t seed = 0;
  // By rising `from_running`.
  std::vector<LoadLimit> load_limits;
  // The target's ModelOptions::spare_states.
  int spare_states = 0;
  // Set if the last proposer borrows its pages. `allocator` must then be a PagedAllocator.
  std::optional<LoanLayout> loans;
  // If it has parts, `allocator` must be a WindowAllocator.
  WindowLayout windows;

  // As `page_count`, of those that requests can hold with all their KV, and every proposer's.
  int PagesWithState() const {
    return 1 + (loans ? loans->WithState(page_count - 1) : (page_count - 1) / (windows.parts + 1));
  }
};

// Runs requests, a step at a time. For one thread at a time.
class Engine final : private StepTimer {
 public:
  // Runs trial steps, so that no later one loads a kernel, and so that the scheduler can time them.
  explicit Engine(EngineParts parts);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // The device memory that it allocates itself.
  static MemoryNeeds Needs(const Limits& limits, int vocabulary);

  // Queues a request. Throws Error, and changes nothing, if it fails ValidateRequest or an id is
  // taken.
  void AddGroup(RequestGroup request);
  void Add(Request request) { AddGroup(RequestGroup::Of(std::move(request))); }
  // Frees all that the request holds, with no further Progress. An id that has ended is ignored.
  void Cancel(RequestId id);
  bool HasWork() const { return !requests_.Empty(); }
  EngineStats Stats() const;

  // These two are for testing proposers.

  // While suspended they hear of nothing, so change it only when there is no work, and give the
  // requests in between a cache salt of their own.
  void SuspendProposers(bool suspended) { proposers_.Suspend(suspended); }
  // How often device memory was allocated during any step, trial steps included.
  int64_t LateAllocations() const { return device_.Memory().allocations - first_allocations_; }

  // Runs one pass of the target, if any request is ready, and reports on those that got tokens or
  // failed. Throws if the device, the scheduler or the verifier fails; the engine is then unusable.
  // After the proposers it calls `take_arrivals`, which may add requests but cancel none.
  std::vector<Progress> Step(const std::function<void()>& take_arrivals = {});
  // About the last call of Step, and empty if that ran no pass.
  const StepSummary& LastStep() const { return last_step_; }

 private:
  void WarmUp();
  void MapWindows();
  std::optional<StepTimes> Time(std::span<const TrialRequest> requests) override;
  std::optional<StepTimes> RunTrial(std::span<const TrialRequest> requests, const Request& model);
  void AdmitLate(const std::function<void()>& take_arrivals, StepPlan& plan,
                 std::vector<Task>& tasks);
  DraftChoice Assess(Task& task) const;
  void Trim(std::span<Task> tasks);
  ForwardResult Score(std::span<Task> tasks);
  void Verify(const Matrix& logits);
  std::vector<Progress> Commit(std::span<Task> tasks, const Matrix& logits);
  void CheckPrompts(std::span<Task> tasks) const;
  std::optional<Failure> CheckLogits(int row) const;
  void Extend(Task& task, int node, TokenId token) const;
  Progress CommitPath(Task& task, Verdict verdict) const;
  void PublishPages(std::span<const Task> tasks);
  void Report(const StepPlan& plan, std::span<const Task> tasks, const StepTimes& times);

  Device& device_;
  InternalModel& target_;
  Limits limits_;
  // The first pages, which a trial step may use.
  int trial_pages_;
  uint64_t seed_;
  uint64_t seeds_drawn_ = 0;
  std::unique_ptr<Verifier> verifier_;
  std::unique_ptr<Scheduler> scheduler_;
  std::unique_ptr<KVAllocator> allocator_;
  // Null, or the allocator.
  WindowAllocator* windows_;
  DeviceHistory history_;
  ProposerList proposers_;
  StateCache states_;
  RequestTable requests_;
  TargetPass pass_;
  TokenMasks masks_;
  LogprobReader logprobs_;
  PassFindings findings_;
  DraftScorer scorer_;
  StepSummary last_step_;
  // Last, to count those of all the members.
  int64_t first_allocations_ = device_.Memory().allocations;
};

}  // namespace outrider
