#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "outrider/rows.h"
#include "outrider/scheduler.h"

namespace outrider {

// Spends one step's rows and pages, in the order of the view, for the shipped schedulers. `view`
// must outlive it. An index is into Plan().run, which begins with the requests that decode.
class StepBudget {
 public:
  // Preempts the last requests until the rest fit, and those of a lower tier that wait. Each that
  // decodes gets its row. Then come full drafts for those that `drafts_in_full` picks, prompts,
  // free drafts, and the full drafts' catching up and replays. Prompts leave `kept_rows` spare.
  StepBudget(const PassLimits& limits, const SchedulerView& view,
             const std::function<bool(const Request&)>& drafts_in_full, int kept_rows = 0);
  // For Scheduler::AdmitLate: its plan has the waiting requests that fit beside `applied`.
  StepBudget(const PassLimits& limits, const SchedulerView& view, const StepPlan& applied);

  const StepPlan& Plan() const { return plan_; }
  const RequestView& ViewOf(size_t index) const { return *planned_[index]; }
  size_t Decoding() const { return decoding_; }
  // The requests that will run once the waiting ones have had their rows.
  int Coming() const {
    return static_cast<int>(view_.running.size() +
                            std::min<size_t>(view_.waiting.size(), view_.free_slots));
  }
  // Rows that a draft could still take.
  int SpareRows() const { return std::min(rows_, logit_rows_); }

  // Raises a draft toward this size, as far as spare pages go. The request keeps them.
  void GrowDraft(size_t index, int depth, int nodes);
  // Lets the leading proposers draft this far.
  void GrowLeadDraft(size_t index, int depth, int nodes);
  // Grants up to `most` more rows of the backlog.
  void AddCatchUp(size_t index, int most);
  void LeaveUnobserved(size_t index) { plan_.run[index].observed = false; }
  // The rows that a replay could have. It needs a free slot's place in the pass.
  int ReplayRows() const { return free_slots_ > 0 ? rows_ : 0; }
  // Grants up to `most` rows of what is unobserved, to a request that has no replay yet.
  void Replay(size_t index, int most);

 private:
  struct Prompt {
    const RequestView* request;
    bool waits;
  };

  void PreemptUntilAllFit();
  void PreemptForWaiting();
  void PreemptLast();
  std::vector<Prompt> Prompts(size_t slots) const;
  bool Run(const RequestView& request, int most_tokens);
  void RunPrompts();
  void DraftInFull(std::span<const size_t> indexes);
  int GrowNodes(size_t index, int nodes);
  bool CanAdmit(const RequestView& request) const;
  // A page in hand for each that runs, or a newcomer would soon be preempted.
  int Headroom() const { return static_cast<int>(running_.size()) + admitted_; }

  const SchedulerView& view_;
  std::span<const RequestView> running_;
  int rows_;
  int logit_rows_;
  int spare_pages_;
  int free_slots_;
  int admitted_ = 0;
  bool is_late_ = false;
  size_t decoding_ = 0;
  StepPlan plan_;
  std::vector<const RequestView*> planned_;
};

}  // namespace outrider
