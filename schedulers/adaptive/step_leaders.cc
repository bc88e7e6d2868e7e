// StepPolicy's use of a list's leading proposers, which cost little. They are asked whether or not
// those after them pay, and Trim decides what their drafts are worth.
#include <algorithm>
#include <array>
#include <utility>

#include "step_policy.h"

namespace outrider::adaptive {
namespace {

constexpr double kRememberedSteps = 100;

// The tokens that guesses give beyond the price of their rows.
double Surplus(std::span<const float> chances, double row_tokens) {
  double surplus = 0;
  for (const float chance : chances) surplus += std::max(chance - row_tokens, 0.0);
  return surplus;
}

}  // namespace

void StepPolicy::AskLeaders(StepBudget& budget) {
  if (led_ == 0) return;
  StepLoad drafted = base_;
  for (const Drafter& drafter : drafters_) {
    drafted.AddNodes(drafter.length, std::min(budget.ViewOf(drafter.index).lead_depth, 2));
  }
  row_tokens_ = tokens_per_second_ * (costs_.TargetSeconds(drafted) - costs_.TargetSeconds(base_)) /
                (drafted.rows - base_.rows);

  const LeadExperience& lead = experience_.lead;
  const bool pays =
      (pace_.requests + led_ * lead.gain) / (pace_.step_seconds + costs_.lead_seconds) >
      RateToBeat(pace_);
  const auto idle_steps = static_cast<double>(experience_.step - lead.asked_at);
  const bool may_probe =
      costs_.lead_seconds <= experience_.probe_share * idle_steps * pace_.step_seconds;
  // A plan with any draft has them asked anyway.
  const bool is_free = ProposedLoad(budget.Plan()).drafting[0] > 0;
  if (pays) rest_steps_ = 0;
  if (!is_free && !((pays || may_probe) && costs_.lead_seconds <= most_delay_)) return;
  int left = led_;
  for (const Drafter& drafter : drafters_) {
    if (budget.ViewOf(drafter.index).lead_depth == 0) continue;
    budget.GrowLeadDraft(drafter.index, budget.SpareRows() / left--);
  }
}

double StepPolicy::LeadWorth(const Member& member) {
  std::array<float, kMaxDraftNodes> chances;
  experience_.lead.acceptance.Chances(member.record->lead_acceptance, member.leader,
                                      *member.lead_draft, chances);
  return Surplus(std::span(chances).subspan(1, member.lead_draft->size - 1), row_tokens_);
}

bool StepPolicy::Suffices(const DraftChoice& offer, bool fallback) {
  Member& member = Find(offer.id);
  member.lead_draft = *offer.draft;
  member.leader = offer.proposer;

  StepLoad without = proposed_;
  without.AddProposing(member.length, member.assignment, -1);
  if (member.drafter < 0 || member.assignment.depth == 0) {
    member.lead_suffices = fallback;
  } else {
    const Drafter& drafter = drafters_[member.drafter];
    const double saved = costs_.ProposingSeconds(proposed_) - costs_.ProposingSeconds(without);
    const double later =
        drafter.offer_rate * Surplus(drafter.reach.first(member.assignment.depth), row_tokens_);
    member.lead_suffices = LeadWorth(member) + tokens_per_second_ * saved >= later;
  }
  if (!member.lead_suffices) return false;
  proposed_ = without;
  // A probe is for the later ones, so it waits for another step.
  if (probe_cost_ != 0 && std::exchange(member.forced_nodes, 0) > 0) {
    const auto others = std::ranges::count_if(members_, &Member::forced_nodes);
    probe_cost_ *= static_cast<double>(others) / static_cast<double>(others + 1);
  }
  return true;
}

void StepPolicy::LearnOfLeaders(const StepReport& report) {
  LeadExperience& lead = experience_.lead;
  double gain = 0;
  double asked = 0;
  double used = 0;
  double tokens = 0;
  double lead_tokens = 0;
  for (const Drafter& drafter : drafters_) {
    const Member& member = members_[drafter.index];
    RequestReport outcome = report.requests[drafter.index];
    if (member.assignment.lead_depth == 0) continue;
    ++asked;
    tokens += 1 + outcome.accepted;
    lead.acceptance.Age(member.record->lead_acceptance, 1 + outcome.accepted);
    if (!member.lead_draft) continue;
    gain += LeadWorth(member);
    if (outcome.proposer == member.leader && outcome.verified > 0) {
      ++used;
      lead_tokens += 1 + outcome.accepted;
    } else {
      // Its first guess is judged all the same, or what once looked poor could never do better.
      outcome = {.proposer = member.leader,
                 .verified = 1,
                 .last_node = outcome.first_token == member.lead_draft->token[1] ? 1 : 0};
    }
    lead.acceptance.Learn(member.record->lead_acceptance, outcome, &*member.lead_draft);
  }
  lead.asked_at = experience_.step;
  const double remembered = std::min(static_cast<double>(++lead.steps), kRememberedSteps);
  lead.gain = std::lerp(lead.gain, gain / asked, 1 / remembered);
  lead.step_share = std::lerp(lead.step_share, used / asked, 1 / remembered);
  lead.token_share +=
      (lead_tokens - lead.token_share * tokens) / std::max(kRememberedSteps * asked, tokens);
}

}  // namespace outrider::adaptive
