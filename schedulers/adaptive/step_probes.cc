// StepPolicy's drafts that only test whether drafting pays.
#include <algorithm>
#include <tuple>

#include "step_policy.h"

namespace outrider::adaptive {
namespace {

// Probes may take this much of any answer's margin.
constexpr double kProbesShareOfMargin = 0.5;
// The best that a probe could find.
constexpr float kHopedRate = 0.9F;

}  // namespace

// Drafts for those that have gone longest without, once probes have saved up for the first of them.
// Others ride along for as much again, since a pass costs about the same for several.
void StepPolicy::Probe(StepBudget& budget) {
  if (awaiting_ > 0 || experience_.probe_seconds <= 0) return;
  std::vector<const Drafter*> idle;
  for (size_t i = 0; i < drafters_.size(); ++i) {
    const Drafter& drafter = drafters_[i];
    if (choice_.depths[i] > 0 || drafter.reach.empty()) continue;
    const int backlog = budget.ViewOf(drafter.index).backlog;
    if (costs_.CatchUpSeconds(backlog) <= experience_.probe_seconds) idle.push_back(&drafter);
  }
  if (idle.empty() || (!experience_.drafting && !CouldPay(budget.SpareRows()))) return;
  std::ranges::sort(idle, {}, [&](const Drafter* drafter) {
    const RequestRecord& record = *members_[drafter->index].record;
    return std::tuple(!record.promising, record.drafted_at, drafter->index);
  });

  StepLoad load = ProposedLoad(budget.Plan());
  for (const Drafter& drafter : drafters_) {
    load.AddNodes(drafter.length, drafter.offer_rate * budget.Plan().run[drafter.index].depth);
  }
  const double before = costs_.Seconds(load);
  double most = experience_.probe_seconds;
  const double room = LeastRoom();
  double tokens = pace_.requests;
  for (const Drafter* drafter : idle) {
    const RequestView& view = budget.ViewOf(drafter->index);
    const int depth = members_[drafter->index].record->promising ? std::min(view.max_depth, 2) : 1;
    load.AddProposing(view.length, {.depth = depth, .catch_up = view.backlog});
    load.AddNodes(view.length, depth * drafter->offer_rate);
    const double cost = costs_.Seconds(load) - before;
    tokens += drafter->ExpectedTokens(depth) - 1;
    const double overtaking = pace_.Charge(tokens, 0) - pace_.TokenSeconds();
    if (cost > most || overtaking > room || budget.SpareRows() == 0) return;
    if (probe_cost_ == 0) most = 2 * cost;
    probe_cost_ = cost;
    budget.GrowDraft(drafter->index, depth, depth + 1);
    budget.AddCatchUp(drafter->index, view.backlog);
    members_[drafter->index].forced_nodes = depth + 1;
  }
}

// What the request with least to spare may yet lose because probes let others end before it.
double StepPolicy::LeastRoom() const {
  const double share = std::max(kProbesShareOfMargin * pace_.margin, experience_.probe_share);
  double least = INFINITY;
  for (const Drafter& drafter : drafters_) {
    least = std::min(least,
                     drafter.slack_seconds + share * drafter.answer_tokens * pace_.TokenSeconds());
  }
  return least;
}

// Whether drafting would pay at this load, if the text were as predictable as could be hoped.
bool StepPolicy::CouldPay(int rows) const {
  StepLoad load = decoding_;
  double tokens = pace_.requests;
  double chance = 1;
  for (int pass = 0; pass < experience_.limits.draft_depth; ++pass) {
    chance *= kHopedRate;
    for (const Drafter& drafter : drafters_) {
      if (pass >= std::ssize(drafter.reach) || rows-- <= 0) continue;
      load.AddNodes(drafter.length, 1);
      load.AddDraftPass(drafter.length, pass);
      tokens += chance;
    }
    if (tokens / costs_.Seconds(load) > RateToBeat(pace_)) return true;
  }
  return false;
}

}  // namespace outrider::adaptive
