#include <algorithm>
#include <span>
#include <vector>

#include "fcfs.pb.h"
#include "outrider/plugin.h"

namespace outrider::fcfs {
namespace {

// The pages that a request lacks for all the tokens that it knows.
int PagesOwed(const RequestView& request) {
  return std::max(0, PagesFor(request.length) - request.pages);
}

// Spends one step's rows and pages, on the most pressing use first.
class StepBudget {
 public:
  StepBudget(const PassLimits& limits, const SchedulerView& view)
      : view_(view),
        running_(view.running),
        rows_(limits.rows),
        logit_rows_(limits.logit_rows),
        spare_pages_(view.free_pages),
        free_slots_(view.free_slots) {}

  StepPlan Spend() && {
    PreemptUntilAllFit();
    for (const RequestView& request : running_) {
      if (request.computed + 1 == request.length) Run(request);
    }
    const size_t decoding = plan_.run.size();
    // Drafts leave a quarter of the rows to prompts, which could otherwise wait without end.
    const bool has_prompts =
        decoding < running_.size() || (!view_.waiting.empty() && CanAdmit(view_.waiting.front()));
    const int held_rows = has_prompts ? CeilDiv(rows_, 4) : 0;
    const int held_logit_rows = has_prompts ? CeilDiv(logit_rows_, 4) : 0;
    for (size_t i = 0; i < decoding; ++i) {
      const int spare = std::min(rows_ - held_rows, logit_rows_ - held_logit_rows);
      // A tree's branches come from its share, so that it leaves the others their chains.
      const int share = spare / static_cast<int>(decoding - i);
      AddDraft(*planned_[i], plan_.run[i],
               std::min(spare, std::max(share, planned_[i]->max_depth)));
    }
    for (const RequestView& request : running_) {
      if (request.computed + 1 < request.length) Run(request);
    }
    Admit();
    // Last, so that catching up takes no row from a prompt.
    for (size_t i = 0; i < decoding; ++i) AddCatchUp(*planned_[i], plan_.run[i]);
    return std::move(plan_);
  }

 private:
  void PreemptUntilAllFit() {
    for (const RequestView& request : running_) spare_pages_ -= PagesOwed(request);
    while (spare_pages_ < 0) {
      const RequestView& youngest = running_.back();
      spare_pages_ += youngest.pages + PagesOwed(youngest);
      plan_.preempt.push_back(youngest.request->id);
      running_ = running_.first(running_.size() - 1);
    }
  }

  // Gives a request as many of its known tokens as there are rows for.
  bool Run(const RequestView& request) {
    if (rows_ == 0 || logit_rows_ == 0) return false;
    int tokens = std::min(rows_, request.length - request.computed);
    if (request.scores_prompt) tokens = std::min(tokens, logit_rows_);
    plan_.run.push_back({request.request->id, tokens});
    planned_.push_back(&request);
    rows_ -= tokens;
    logit_rows_ -= request.LogitRows(tokens, 1);
    return true;
  }

  // A draft takes only spare pages, and shrinks rather than preempt. The request keeps them.
  void AddDraft(const RequestView& request, Assignment& assignment, int spare_rows) {
    const int pages = request.pages + PagesOwed(request);
    const int spare_entries = (pages + spare_pages_) * kPageTokens - request.length;
    const int extra = std::min({request.max_nodes - 1, spare_rows, spare_entries});
    assignment.nodes = 1 + extra;
    assignment.depth = std::min(request.max_depth, extra);
    // A proposer's pass is not the target's, so it may use as many rows again.
    assignment.catch_up = std::min(request.backlog, assignment.nodes);
    rows_ -= extra;
    logit_rows_ -= extra;
    spare_pages_ -= std::max(0, PagesFor(request.length + extra) - pages);
  }

  bool CanAdmit(const RequestView& request) const {
    // A page in hand for each that runs, or the newcomer would soon be preempted.
    const int headroom = static_cast<int>(plan_.run.size());
    return plan_.preempt.empty() && free_slots_ > 0 &&
           PagesOwed(request) + headroom <= spare_pages_;
  }

  void Admit() {
    for (const RequestView& request : view_.waiting) {
      if (!CanAdmit(request) || !Run(request)) return;
      spare_pages_ -= PagesOwed(request);
      --free_slots_;
    }
  }

  void AddCatchUp(const RequestView& request, Assignment& assignment) {
    const int extra = std::min(rows_, request.backlog - assignment.catch_up);
    assignment.catch_up += extra;
    rows_ -= extra;
  }

  const SchedulerView& view_;
  std::span<const RequestView> running_;
  int rows_;
  int logit_rows_;
  int spare_pages_;
  int free_slots_;
  StepPlan plan_;
  // The request behind each of plan_.run.
  std::vector<const RequestView*> planned_;
};

class FcfsScheduler final : public Scheduler {
 public:
  using Options = FcfsConfig;

  FcfsScheduler(const Options& /*options*/, const HostContext& context)
      : limits_(context.limits.pass) {}

  StepPlan Plan(const SchedulerView& view) override { return StepBudget(limits_, view).Spend(); }

 private:
  PassLimits limits_;
};

}  // namespace
}  // namespace outrider::fcfs

OUTRIDER_PLUGIN(outrider::fcfs::FcfsScheduler)
