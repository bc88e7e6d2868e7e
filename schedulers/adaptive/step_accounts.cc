// What StepPolicy learns from a step, and whom it charges for it.
#include <algorithm>

#include "step_policy.h"

namespace outrider::adaptive {
namespace {

// Unspent time for first tokens fades over so many of them.
constexpr double kRememberedFirstTokens = 1000;
// Probes may save up the time of this many plain steps.
constexpr double kMostProbeSteps = 16;

}  // namespace

void StepPolicy::Learn(const StepReport& report) {
  StepLoad load = plain_;
  for (size_t index = 0; index < members_.size(); ++index) {
    const RequestReport& outcome = report.requests[index];
    const Member& member = members_[index];
    // A proposer that must catch up drafts only if it is asked, and gets to the end.
    const bool reached = !member.lead_suffices && outcome.caught_up >= member.backlog;
    const int depth = reached ? member.assignment.depth : 0;
    load.AddProposing(member.length, {.depth = depth,
                                      .catch_up = outcome.caught_up,
                                      .lead_depth = member.assignment.lead_depth});
    load.AddNodes(member.length, outcome.verified);
    if (!member.decodes) continue;
    RequestRecord& record = *member.record;
    if (outcome.source == DraftSource::kProposer && (depth > 0 || member.draft)) {
      experience_.acceptance.Learn(record.acceptance, outcome,
                                   member.draft ? &*member.draft : nullptr);
      record.drafted_at = experience_.step;
    }
    experience_.acceptance.Age(record.acceptance, 1 + outcome.accepted + experience_.rested_steps);
  }
  if (load.asks_leaders) LearnOfLeaders(report);
  experience_.rested_steps = 0;
  Settle(report, load);
  experience_.costs.Correct(load, report.times);
}

// Drafts are charged as the cost model prices them, which leaves out the noise of single steps.
void StepPolicy::Settle(const StepReport& report, const StepLoad& load) {
  const double seconds = costs_.Seconds(load);
  const double plain = costs_.Seconds(plain_);
  const double extra = seconds - costs_.Seconds(base_);
  int accepted = 0;
  for (const RequestReport& outcome : report.requests) accepted += outcome.accepted;
  const double charge = pace_.Charge(pace_.requests + accepted, extra);
  for (const Drafter& drafter : drafters_) {
    members_[drafter.index].record->slack_seconds +=
        pace_.Credit(1 + report.requests[drafter.index].accepted) - charge;
  }

  double& saved = experience_.first_token_seconds;
  const int first_tokens = std::min(awaiting_, plain_.requests - pace_.requests);
  saved = saved * std::max(1 - first_tokens / kRememberedFirstTokens, 0.0) +
          awaiting_ * (experience_.margin * plain - std::max(extra, 0.0));
  if (pace_.requests == 0) return;

  StepLoad roots = {};
  for (const Member& member : members_) {
    if (member.decodes) roots.AddChunk(member.length, 1, 1);
  }
  const double token_seconds = costs_.Seconds(roots) / pace_.requests;
  double& probes = experience_.probe_seconds;
  for (size_t index = 0; index < members_.size(); ++index) {
    if (probe_cost_ == 0 || members_[index].forced_nodes == 0) continue;
    members_[index].record->promising = report.requests[index].accepted > 0;
  }
  // What one earns is no comfort to the others that its probe slows.
  const bool probed_alone = probe_cost_ != 0 && pace_.requests == 1;
  const double earned = accepted * token_seconds / (1 + led_ * experience_.lead.gain);
  probes += (probed_alone ? earned : 0) - probe_cost_;
  experience_.AddStep(seconds, plain + accepted * token_seconds);
  // What is saved in good times would be spent at once when the load rises.
  const bool all_draft = std::ranges::find(choice_.depths, 0) == choice_.depths.end();
  probes = std::min(probes, (all_draft ? 1 : kMostProbeSteps) * pace_.step_seconds);
}

}  // namespace outrider::adaptive
