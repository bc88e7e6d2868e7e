#pragma once

#include <optional>
#include <span>
#include <vector>

#include "outrider/draft.h"
#include "outrider/request.h"

namespace outrider {

struct RequestView {
  const Request* request = nullptr;
  // Tokens known, and how many of them have KV. The last one never has. For a request that waits,
  // `computed` is the prefix that it would find cached.
  int length = 0;
  int computed = 0;
  // Pages held, or for one that waits, those of that prefix which others hold. A pass needs
  // PagesFor(computed + its rows), and takes the rest from the free ones.
  int pages = 0;
  // The largest draft that it may have now; depth 0 until its first token, and while it prefills.
  int max_depth = 0;
  int max_nodes = 1;
  // Tokens that a proposer has to catch up on before it can draft for this request.
  int backlog = 0;
  // Whether every row of its prefill needs logits, for the prompt's log-probabilities.
  bool scores_prompt = false;
  // Of `pages`, those that preempting it would not free.
  int shared_pages = 0;
  // The length of a draft from its grammar or its prediction, which is likely to be accepted. That
  // needs no proposer and no `depth`, only `nodes`: up to one more than this, even past
  // `max_nodes`.
  int free_tokens = 0;
  // As `max_depth`, for the leading proposers alone: those at the head of the list, short of its
  // last, that need no catching up. N-grams before a draft model are one.
  int lead_depth = 0;
  // A request that waits has a right to the slot and the pages of one in a higher tier. Tiers rise
  // with Request::priority, and then with the slots that answers to the same client's request hold.
  int tier = 0;
  // Prompts have a right to rows in this order, lowest first, whether they run or wait.
  int place = 0;
  // Its grammar's next mask is not ready, so it sits this step out. The engine drops its
  // Assignment, if it gets one.
  bool paused = false;
  // The last so many of a running request's `computed` tokens, cached ones included, have not been
  // seen by a proposer that observes on demand, which cannot draft until they are replayed. Always
  // 0 for a scheduler that never clears Assignment::observed.
  int unobserved = 0;
  // Of the pages that it lacks for its known tokens, how many its sliding windows will give back on
  // the way. The rest cover any one pass. Windows keep all, unless the scheduler's class says that
  // it counts on these, with `static constexpr bool kCountsReturnedPages = true`.
  int returned_pages = 0;

  // What a chunk of `tokens` and a draft of `nodes` take of PassLimits::logit_rows.
  int LogitRows(int tokens, int nodes) const {
    if (scores_prompt) return tokens;
    return computed + tokens == length ? nodes : 0;
  }
};

// Valid during the call.
struct SchedulerView {
  // By tier, and within a tier oldest first.
  std::span<const RequestView> running;
  // By place. Of a client's request for many answers, it has only those that could start soon.
  std::span<const RequestView> waiting;
  int free_pages = 0;
  int free_slots = 0;
};

// What one request does in a step. Naming a waiting request admits it.
struct Assignment {
  RequestId id = 0;
  // Known tokens to compute: a prefill chunk, or 1 to decode.
  int tokens = 1;
  // The most to draft. The target's pass has tokens + nodes - 1 rows for this request.
  int depth = 0;
  int nodes = 1;
  // Rows that proposers may spend on the backlog. One that stays behind does not draft.
  int catch_up = 0;
  // Leading proposers draft this far, if it is more than `depth`. So they can be asked alone.
  int lead_depth = 0;
  // Whether a proposer that observes on demand sees these rows, if it has seen all before them.
  bool observed = true;
  // The first so many of RequestView::unobserved go through the target again, for that proposer to
  // see. They take rows of the pass, and count as one more of PassLimits::requests.
  int replay = 0;
};

// It must run or preempt something unless a request is paused, and stay within the pages, slots and
// PassLimits. The sum of `catch_up` may not pass PassLimits::rows either.
struct StepPlan {
  // Applied first: these free their pages and slots, and wait again with their tokens.
  std::vector<RequestId> preempt;
  std::vector<Assignment> run;
};

struct DraftChoice {
  RequestId id = 0;
  // Its place in the config's list.
  int proposer = 0;
  const Draft* draft = nullptr;
  // How many nodes to verify, from 1 to draft->size, at which it starts.
  int keep = 1;
  // It is for the classic acceptance test. Then whether node i is kept may depend on this draft
  // only through confidence[0..i]: tokens, and later confidences, which follow from them, would
  // bias it.
  bool classic_test = false;
  // See RequestView::lead_depth.
  bool from_leader = false;
};

enum class DraftSource { kProposer, kGrammar, kPrediction };

// Counts of drafted tokens, so without the root.
struct RequestReport {
  RequestId id = 0;
  // -1 if no proposer's draft was used.
  int proposer = -1;
  int proposed = 0;
  int verified = 0;
  int accepted = 0;
  // What the plan allowed.
  int planned_depth = 0;
  // The last node that the verifier accepted, even if the answer ended before it. 0 if none.
  int last_node = 0;
  // Tokens that proposers caught up on. Less than planned after an earlier one's confident draft.
  int caught_up = 0;
  // A free draft takes the place of a proposer's, even of one that the scheduler has trimmed.
  DraftSource source = DraftSource::kProposer;
  // The first token that the step added to the answer, or -1. It judges drafts that were not used.
  TokenId first_token = -1;
};

struct StepTimes {
  // The whole step, by the host's clock.
  double seconds = 0;
  // Measured on the device.
  double propose_seconds = 0;
  double score_seconds = 0;
  double verify_seconds = 0;
  // Of trial steps only: what a proposer that observes on demand took of `seconds` for that.
  double observe_seconds = 0;
  // Of the target's experts, those that its pass read, on which its time depends.
  double expert_share = 0;
};

struct StepReport {
  // Of the target's pass.
  int rows = 0;
  int logit_rows = 0;
  StepTimes times;
  // In the order of StepPlan::run. Valid during the call.
  std::span<const RequestReport> requests;
};

// A made-up request that has KV for all but the last `tokens` of its `length`. If that is 1, it
// decodes: all proposers catch up on `catch_up` tokens and draft to `depth`, and the target scores
// `nodes` rows whatever they offer.
struct TrialRequest {
  int length = 2;
  int tokens = 1;
  int depth = 0;
  int nodes = 1;
  int catch_up = 1;
  // Asks only the leading proposers: see RequestView::lead_depth.
  bool leaders_only = false;
};

// Runs real steps on made-up requests.
class StepTimer {
 public:
  virtual ~StepTimer() = default;
  // Nothing, if they would not fit the limits or the pages, or ask leaders where there are none.
  virtual std::optional<StepTimes> Time(std::span<const TrialRequest> requests) = 0;
};

struct SchedulerStats {
  // Of recent steps: the time that plain decoding would have needed, over the time that they took.
  std::optional<double> speedup;
};

// Host policy: who runs and how far each drafts. It touches neither device nor pages, and cannot
// change an answer. Called on the engine's thread; an exception or an invalid plan stops the
// engine.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  // Called once, before any request, if there is a proposer. `timer` lasts for the call.
  virtual void Calibrate(StepTimer& /*timer*/) {}
  virtual StepPlan Plan(const SchedulerView& view) = 0;
  // Asked about each draft from a proposer that is not the list's last. If the answer is no, later
  // proposers are asked too, and the last draft that is offered is used.
  virtual bool IsConfident(const DraftChoice& offer) { return offer.draft->confidence[1] > 0.5F; }
  // The drafts are in the order of StepPlan::run.
  virtual void Trim(std::span<DraftChoice> /*drafts*/) {}
  virtual void Observe(const StepReport& /*report*/) {}
  virtual SchedulerStats Stats() const { return {}; }
  // Called before Trim, if requests arrived while the proposers worked on `plan`. What it returns
  // is added to StepPlan::run, so that they need not wait for the target's pass too. It may name
  // only requests that wait.
  virtual std::vector<Assignment> AdmitLate(const SchedulerView& /*view*/,
                                            const StepPlan& /*plan*/) {
    return {};
  }
};

}  // namespace outrider
