#pragma once

#include <cstdint>
#include <unordered_map>

#include "acceptance.h"
#include "cost_model.h"
#include "outrider/context.h"

namespace outrider::adaptive {

struct RequestRecord {
  RequestAcceptance acceptance;
  RequestAcceptance lead_acceptance;
  // How much less time its tokens have taken than they would have with no speculation.
  double slack_seconds = 0;
  // The step in which it last drafted, and last ran. Steps count from 1.
  int64_t drafted_at = 0;
  int64_t seen_at = 0;
  // Its last probe was accepted.
  bool promising = false;
  // Of its prompt, those that were not cached.
  int prefilled_tokens = 0;
  int answer_tokens = 0;
};

// About the leading proposers of a list: see RequestView::lead_depth. The rest of Experience is
// about the proposers after them.
struct LeadExperience {
  AcceptanceModel acceptance;
  // Tokens that asking them has lately gained for a request, beyond the price of the rows.
  double gain = 0;
  // The share of those steps that used their draft, and of the tokens.
  double step_share = 0;
  double token_share = 0;
  // The last step that asked them, and how many have.
  int64_t asked_at = 0;
  int64_t steps = 0;
};

// All that the scheduler carries from one step to the next.
struct Experience {
  // A step took `seconds`, and plain decoding would have needed `plain` for its tokens.
  void AddStep(double seconds, double plain) {
    constexpr double kRememberedSteps = 200;
    constexpr double kKept = 1 - 1 / kRememberedSteps;
    probe_seconds += probe_share * seconds;
    taken_seconds = kKept * taken_seconds + seconds;
    plain_seconds = kKept * plain_seconds + plain;
  }
  Limits limits;
  double margin = 0;
  double probe_share = 0;

  CostModel costs;
  AcceptanceModel acceptance;
  LeadExperience lead;
  std::unordered_map<RequestId, RequestRecord> requests;
  int64_t step = 0;
  // Of recent answers.
  double answer_tokens = 128;
  // Whether the last step found drafting worth it.
  bool drafting = true;
  // Plain steps since the last one that had a policy.
  int rested_steps = 0;

  // Time that probes may lose, and that first tokens may be delayed by in all.
  double probe_seconds = 0;
  double first_token_seconds = 0;
  // Sums over recent steps: what they took, and what plain decoding would have.
  double taken_seconds = 0;
  double plain_seconds = 0;
};

}  // namespace outrider::adaptive
