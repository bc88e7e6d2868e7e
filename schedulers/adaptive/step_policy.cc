#include "step_policy.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "trimming.h"

namespace outrider::adaptive {
namespace {

// The gain over plain decoding at which drafting starts, and below which it stops.
constexpr double kGainToStart = 1.02;
constexpr double kGainToGoOn = 1.005;
// Both rise by this times the log of the requests: choosing takes longer, and the luckiest of them
// flatter the estimate.
constexpr double kGainForACrowd = 0.006;
// Choosing takes time for each request. Where nothing pays, it rests a step for every so many.
constexpr int kRequestsForARest = 10;
// Time that first tokens have to spare is spent over this many steps.
constexpr double kSettlingSteps = 16;
// A deeper draft is asked for on the chance of good confidences if it adds less than this to a
// step.
constexpr double kNegligibleShare = 0.005;

}  // namespace

int StepPolicy::RowsForTheOldest(const Experience& experience, const SchedulerView& view) {
  if (!experience.drafting) return 0;
  int rows = 0;
  for (const RequestView& request : view.running) {
    if (request.backlog <= experience.limits.draft_depth + 1 && !request.request->fixed_drafts) {
      rows += std::min(request.max_depth, 1);
    }
  }
  return std::min(rows, static_cast<int>(experience.margin * experience.limits.pass.rows));
}

StepPolicy::StepPolicy(Experience& experience, StepBudget& budget, int waiting)
    : experience_(experience), costs_(experience.costs), awaiting_(waiting) {
  Survey(budget);
  choice_.depths.resize(drafters_.size());
  if (awaiting_ > 0) {
    most_delay_ = experience_.margin * costs_.Seconds(plain_) +
                  experience_.first_token_seconds / (awaiting_ * kSettlingSteps);
  }
  const auto may_draft = [](const Drafter& drafter) { return !drafter.reach.empty(); };
  if (pace_.step_seconds > 0 && std::ranges::any_of(drafters_, may_draft)) {
    if (budget.IsCrowded()) {
      FavourTheOldest(budget);
    } else if (budget.SpareRows() > 0) {
      Choose(budget.SpareRows());
      Grant(budget);
      Probe(budget);
      Widen(budget);
      AskLeaders(budget);
    }
  }
  for (size_t index = 0; index < members_.size(); ++index) {
    members_[index].assignment = budget.Plan().run[index];
  }
  proposed_ = ProposedLoad(budget.Plan());
}

double StepPolicy::RateToBeat(const PlainPace& pace) const {
  const double gain = (experience_.drafting ? kGainToGoOn : kGainToStart) +
                      kGainForACrowd * std::log(pace.requests);
  return gain * pace.requests / pace.step_seconds;
}

void StepPolicy::Choose(int rows) {
  const DepthSearch search(costs_, drafters_, pace_);
  // A list's leaders give tokens in any case, which makes time dearer. Where their draft is used
  // the later proposers give none, but take their time unless it is so for every request.
  const LeadExperience& lead = experience_.lead;
  const double base_tokens = pace_.requests + led_ * lead.gain;
  const double token_share = 1 - lead.step_share * led_ / pace_.requests;
  const double time_share = 1 - std::pow(1 - token_share, pace_.requests);
  const auto tokens_with = [&](double tokens) {
    return base_tokens + token_share * (tokens - pace_.requests);
  };
  const auto rate = [&](double tokens, double extra) {
    return tokens_with(tokens) / (pace_.step_seconds + time_share * extra);
  };
  const double plain_rate = rate(pace_.requests, 0);
  choice_ = search.Best(decoding_, rows, RateToBeat(pace_) * base_tokens / pace_.requests, rate);
  tokens_per_second_ = rate(choice_.tokens, choice_.extra_seconds);
  const bool drafted = std::exchange(experience_.drafting, tokens_per_second_ > plain_rate);
  if (!drafted && !experience_.drafting && std::ssize(drafters_) == pace_.requests) {
    rest_steps_ = pace_.requests / kRequestsForARest;
  }

  if (base_.requests == decoding_.requests && awaiting_ == 0) return;

  // Beside a prompt, rows cost otherwise. A token not made now is made later at that rate.
  choice_ = search.Best(base_, rows, base_tokens, [&](double tokens, double extra) {
    if (extra > most_delay_ || !experience_.drafting) return 0.0;
    return tokens_with(tokens) - tokens_per_second_ * time_share * extra;
  });
}

// When prompts fill a step, they leave a few rows for one guess each by the oldest requests. Those
// have sat through the most prefill, and if luck let others end first they would sit through more.
void StepPolicy::FavourTheOldest(StepBudget& budget) {
  // Whether drafting pays is judged at the load that is on its way.
  const int coming = std::min(pace_.requests + awaiting_, experience_.limits.pass.requests);
  StepLoad plain;
  StepLoad drafting;
  double tokens = 0;
  for (int i = 0; i < coming; ++i) {
    const Drafter& drafter = drafters_[i % drafters_.size()];
    for (StepLoad* load : {&plain, &drafting}) load->AddChunk(drafter.length, 1, 1);
    const int depth = drafter.reach.empty() ? 0 : 1;
    drafting.AddNodes(drafter.length, depth * drafter.offer_rate);
    drafting.AddProposing(drafter.length, {.depth = depth});
    tokens += drafter.ExpectedTokens(depth);
  }
  const PlainPace pace = {coming, costs_.Seconds(plain), pace_.prefill_seconds, pace_.margin,
                          Bunching(coming)};
  const double seconds = costs_.Seconds(drafting);
  const auto can_bear = [&](Drafter drafter) {
    drafter.slack_seconds = 0;
    return drafter.reach.empty() ||
           pace.Charge(tokens, seconds - pace.step_seconds) <= pace.Allowance(drafter, 1);
  };
  experience_.drafting =
      tokens / seconds > RateToBeat(pace) && std::ranges::all_of(drafters_, can_bear);

  for (const Drafter& drafter : drafters_) {
    if (drafter.reach.empty() || drafter.arrears_seconds > 0) continue;
    if (budget.SpareRows() < std::max(drafter.usual_catch_up, 1)) break;
    budget.GrowDraft(drafter.index, 1, 2);
    budget.AddCatchUp(drafter.index, drafter.usual_catch_up);
    members_[drafter.index].forced_nodes = 2;
  }
}

// Those with little to catch up on come first. A long backlog takes what is left, in pieces.
void StepPolicy::Grant(StepBudget& budget) {
  std::vector<const Drafter*> behind;
  for (size_t i = 0; i < drafters_.size(); ++i) {
    const int depth = choice_.depths[i];
    if (depth == 0) continue;
    const size_t index = drafters_[i].index;
    if (drafters_[i].arrears_seconds > 0) {
      behind.push_back(&drafters_[i]);
      continue;
    }
    budget.GrowDraft(index, depth, depth + 1);
    budget.AddCatchUp(index, drafters_[i].usual_catch_up);
  }
  double spare_seconds = most_delay_ - choice_.extra_seconds;
  for (const Drafter* drafter : behind) {
    const int backlog = budget.ViewOf(drafter->index).backlog;
    const double seconds = costs_.CatchUpSeconds(backlog);
    if (seconds - drafter->arrears_seconds > spare_seconds) continue;
    spare_seconds -= seconds;
    const int depth = choice_.depths[drafter - drafters_.data()];
    budget.GrowDraft(drafter->index, depth, depth + 1);
    budget.AddCatchUp(drafter->index, backlog);
  }
}

// Asks for what costs next to nothing to propose, since Trim will know more: the further levels of
// a proposer that has no passes, and a tree's branches.
void StepPolicy::Widen(StepBudget& budget) const {
  const StepLoad load = ProposedLoad(budget.Plan());
  int drafting = load.drafting[0];
  if (drafting == 0) return;
  StepLoad deepest = load;
  std::fill_n(deepest.drafting.begin(), experience_.limits.draft_depth, drafting);
  const bool depth_is_free = costs_.ProposingSeconds(deepest) - costs_.ProposingSeconds(load) <
                             kNegligibleShare * pace_.step_seconds;
  for (const Drafter& drafter : drafters_) {
    const Assignment& assignment = budget.Plan().run[drafter.index];
    const RequestView& view = budget.ViewOf(drafter.index);
    if (assignment.depth == 0) continue;
    const int depth = depth_is_free ? view.max_depth : assignment.depth;
    const int nodes = view.max_nodes > view.max_depth + 1 ? view.max_nodes : depth + 1;
    budget.GrowDraft(drafter.index, depth,
                     std::min(nodes, assignment.nodes + budget.SpareRows() / drafting--));
  }
}

StepLoad StepPolicy::ProposedLoad(const StepPlan& plan) const {
  StepLoad load = plain_;
  for (size_t index = 0; index < members_.size(); ++index) {
    load.AddProposing(members_[index].length, plan.run[index]);
  }
  return load;
}

int StepPolicy::FewestNodes(const Member& member, const DraftChoice& choice,
                            std::span<const float> chances) const {
  if (member.drafter < 0) return choice.draft->size;
  if (member.forced_nodes > 0) return std::min(member.forced_nodes, choice.draft->size);
  const Drafter& drafter = drafters_[member.drafter];
  const int depth = choice_.depths[member.drafter];
  // A request that the step would slow without its draft keeps what the plan counted on.
  const bool needs_draft =
      pace_.Charge(choice_.tokens, choice_.extra_seconds) > pace_.Allowance(drafter, 0);
  int keep = 1;
  for (; keep < choice.draft->size; ++keep) {
    const bool counted_on =
        needs_draft && keep <= depth && 2 * chances[keep] >= drafter.reach[keep - 1];
    if (!counted_on && !(choice.classic_test && 2 * chances[keep] >= choice_.least_chance)) break;
  }
  return keep;
}

// Drafts come in the order of the plan, so the search goes on from the last one.
StepPolicy::Member& StepPolicy::Find(RequestId id) {
  while (members_[last_found_].assignment.id != id)
    last_found_ = (last_found_ + 1) % members_.size();
  return members_[last_found_];
}

void StepPolicy::Trim(std::span<DraftChoice> choices) {
  std::vector<float> chances(choices.size() * kMaxDraftNodes);
  std::vector<OfferedDraft> offers;
  std::vector<double> allowances(drafters_.size());
  for (size_t i = 0; i < choice_.depths.size(); ++i) {
    allowances[i] = pace_.Allowance(drafters_[i], choice_.depths[i]);
  }
  for (const DraftChoice& choice : choices) {
    Member* member = &Find(choice.id);
    auto own = std::span(chances).subspan(offers.size() * kMaxDraftNodes, choice.draft->size);
    if (choice.from_leader) {
      experience_.lead.acceptance.Chances(member->record->lead_acceptance, choice.proposer,
                                          *choice.draft, own);
    } else {
      member->draft = *choice.draft;
      experience_.acceptance.Chances(member->record->acceptance, choice.proposer, *choice.draft,
                                     own);
    }
    const int keep = FewestNodes(*member, choice, own);
    // Under the classic test, nothing after those nodes may have any say.
    if (choice.classic_test) own = own.first(keep);
    if (member->drafter >= 0) {
      // A draft that promises more than was planned for may take longer.
      const double planned =
          drafters_[member->drafter].ExpectedTokens(choice_.depths[member->drafter]);
      allowances[member->drafter] +=
          std::max(std::reduce(own.begin(), own.end()) - planned, 0.0) * pace_.LeadSeconds();
    }
    offers.push_back({member->length, own, keep});
  }

  double most_extra = most_delay_;
  for (const double allowance : allowances) {
    most_extra = std::min(most_extra, allowance - pace_.Charge(choice_.tokens, 0));
  }
  KeepWhatPays(costs_, proposed_, tokens_per_second_,
               costs_.Seconds(base_) + std::max(most_extra, choice_.extra_seconds), offers);
  for (size_t i = 0; i < choices.size(); ++i) choices[i].keep = offers[i].keep;
}

}  // namespace outrider::adaptive
