#pragma once

#include <array>
#include <deque>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "acceptance.h"
#include "guesses.h"
#include "newcomers.h"
#include "outrider/context.h"
#include "step_budget.h"

namespace outrider::adaptive {

struct RequestRecord {
  std::array<RequestAcceptance, kStages> acceptance;
  // When it had its first token, and when each stage last drafted for it.
  double began = 0;
  std::array<double, kStages> drafted = {};
  // What its prompt took of the target, and the most that it has had to catch up on.
  double prompt_seconds = 0;
  double catch_up_seconds = 0;
  int answer_tokens = 0;
  bool runs = true;
  bool started = false;
};

// All that the scheduler carries from one step to the next.
struct Experience {
  Limits limits;
  double margin = 0;
  double probe_share = 0;
  CostModel costs;
  std::array<AcceptanceModel, kStages> acceptance;
  std::unordered_map<RequestId, RequestRecord> requests;
  // The time of all steps so far, and that which probes may lose.
  double now = 0;
  std::array<double, kStages> probe_seconds = {};
  // Of recent answers. Until one has ended, each is taken to reach its limit.
  double answer_tokens = INFINITY;
  // Whether the last plan found that drafts pay, and the speed-up that recent ones expected.
  bool drafting = false;
  double gain = 1;
  // The share of its answers that are due to reach their limits.
  double limited = 0;
  // What recent plans' drafts added to a newcomer's wait.
  Newcomers newcomers;
  double added_wait = 0;
  // For a proposer that observes on demand: the speed-up that it would add if it had seen every
  // request, the plans since that was worked out, whether it is to see new requests, and the time
  // that replays have saved up.
  double promise = 1;
  int plans_since_promise = 0;
  bool observing = true;
  double replay_seconds = 0;
  // If it borrows pages: the share of the pool that running requests hold.
  double crowding = 0;
};

// One step's choices, from its plan to its report, as docs/scheduling.md describes them.
// `experience` must outlive it, and have a record of every request that it is shown.
class StepPolicy {
 public:
  // Says which of the budget's new requests are observed. Adds drafts or a replay, unless it
  // `rests`.
  StepPolicy(Experience& experience, StepBudget& budget, bool rests);

  bool HasPrompts() const { return plain_.requests > decoding_.requests; }
  // Takes in the prompts of a budget for late arrivals.
  void Join(StepBudget& late);
  // Whether a leader's draft is worth more than asking the later proposers, if that is its to say.
  std::optional<bool> Suffices(const DraftChoice& offer);
  void Trim(std::span<DraftChoice> choices);
  // Returns the time that plain decoding would have needed, over the time that the step took.
  double Learn(const StepReport& report);

 private:
  // One for each assignment. Those that decode come first.
  struct Member {
    RequestRecord* record = nullptr;
    Assignment assignment;
    int length = 0;
    int backlog = 0;
    int unobserved = 0;
    bool decodes = false;
    // Into drafters_, or -1.
    int drafter = -1;
    bool is_probe = false;
    // The last that each stage offered, and whether no later one was asked.
    std::array<const Draft*, kStages> drafts = {};
    bool skips_the_rest = false;
  };

  void AddMembers(StepBudget& budget);
  bool Observes(const Request& request) const;
  bool Replay(StepBudget& budget);
  void Survey(const StepBudget& budget);
  void Describe(const StepBudget& budget, Stage stage);
  void Search(StepLoad load, Terms terms);
  double Gain(const Guesses& guesses) const;
  double Promise(const Terms& alone) const;
  void Foresee(const Terms& alone);
  void SpareNewcomers(Terms alone);
  void Choose(bool foresees);
  void Grant(StepBudget& budget, Stage stage) const;
  void Probe(StepBudget& budget, Stage stage);
  void Widen(StepBudget& budget) const;
  StepLoad Proposed(std::span<const RequestReport> reports = {}) const;
  Member& Keep(const DraftChoice& choice);

  Experience& experience_;
  const CostModel& costs_;
  std::vector<Member> members_;
  std::deque<Draft> drafts_;
  size_t last_found_ = 0;
  // The step with no drafts, and that again without prompts.
  StepLoad plain_;
  StepLoad decoding_;
  Terms terms_;
  std::vector<Drafter> drafters_;
  // The drafters again as each stage sees them, and what it is to draft.
  struct StagePlan {
    std::vector<float> reaches;
    std::vector<Drafter> drafters;
    Guesses guesses;
  };
  std::array<StagePlan, kStages> stages_;
  // The totals of those.
  Guesses plan_;
  // The most guesses for which newcomers may wait.
  int bearable_rows_ = experience_.limits.pass.rows;
};

}  // namespace outrider::adaptive
