#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "depth_search.h"
#include "experience.h"
#include "step_budget.h"

namespace outrider::adaptive {

// One step's choices, from its plan to its report. `experience` must outlive it, and have a record
// of every request that the budget runs.
class StepPolicy {
 public:
  // Rows that prompts should leave for FavourTheOldest.
  static int RowsForTheOldest(const Experience& experience, const SchedulerView& view);

  // Adds drafts to the budget's plan. `waiting` requests could run if there were rows.
  StepPolicy(Experience& experience, StepBudget& budget, int waiting);

  // How many further steps need no choice, while the same requests decode and do nothing else.
  int RestSteps() const { return rest_steps_; }
  // Whether a leader's draft is worth more than asking the later proposers. It is `fallback` for a
  // request whose draft is not this policy's to choose.
  bool Suffices(const DraftChoice& offer, bool fallback);
  void Trim(std::span<DraftChoice> choices);
  void Learn(const StepReport& report);

 private:
  // One for each assignment.
  struct Member {
    RequestRecord* record;
    Assignment assignment;
    int length;
    int backlog;
    bool decodes;
    bool fixed;
    // Into drafters_, or -1.
    int drafter = -1;
    // Of a draft that is verified whatever it promises, such as a probe.
    int forced_nodes = 0;
    // From a proposer after the leaders.
    std::optional<Draft> draft;
    // The last that a leader offered, and whether no other was asked after it.
    std::optional<Draft> lead_draft;
    int leader = -1;
    bool lead_suffices = false;
  };

  void Survey(const StepBudget& budget);
  Drafter Describe(size_t index, const RequestView& view, std::span<float> reach) const;
  double Bunching(int requests) const;
  double ExpectedAnswer(const RequestView& view) const;
  double RateToBeat(const PlainPace& pace) const;
  void Choose(int rows);
  void FavourTheOldest(StepBudget& budget);
  void Grant(StepBudget& budget);
  void Widen(StepBudget& budget) const;
  void Probe(StepBudget& budget);
  void AskLeaders(StepBudget& budget);
  double LeadWorth(const Member& member);
  void LearnOfLeaders(const StepReport& report);
  Member& Find(RequestId id);
  double LeastRoom() const;
  bool CouldPay(int rows) const;
  StepLoad ProposedLoad(const StepPlan& plan) const;
  int FewestNodes(const Member& member, const DraftChoice& choice,
                  std::span<const float> chances) const;
  void Settle(const StepReport& report, const StepLoad& load);

  Experience& experience_;
  const CostModel& costs_;
  std::vector<Member> members_;
  std::vector<Drafter> drafters_;
  std::vector<float> reaches_;

  // Without drafts; then with the fixed ones; and that again without prompts.
  StepLoad plain_;
  StepLoad base_;
  StepLoad decoding_;
  // The plain load with what the plan asks of the proposers.
  StepLoad proposed_;
  PlainPace pace_;
  // Drafters that leading proposers could draft for.
  int led_ = 0;
  // From 0 to 1: how far answers are due to reach their limits together.
  double in_step_ = 0;
  // Requests that await their first token, and the most that drafts may then add to the step.
  int awaiting_ = 0;
  double most_delay_ = INFINITY;

  DepthChoice choice_;
  // What time is worth: the best rate that decoding alone could reach.
  double tokens_per_second_ = 0;
  // What a drafted row costs at that rate. Set if there are leaders.
  double row_tokens_ = 0;
  double probe_cost_ = 0;
  size_t last_found_ = 0;
  int rest_steps_ = 0;
};

}  // namespace outrider::adaptive
