// How much a proposer must get accepted to pay for itself, estimated from a card's peaks.
#pragma once

#include <optional>

#include "outrider/model_shape.h"
#include "server/commands/plan/cards.h"

namespace outrider::plan {

// What one pass of a model asks of its fullest GPU. All 0 for a proposer with no model.
struct PassCost {
  double weight_bytes = 0;
  double parameters = 0;
  double kv_bytes_per_token = 0;
  int layers = 0;
  // Whether one pass, with a row for each, guesses all of a draft's tokens.
  bool drafts_blocks = false;
  // A request's recurrent state.
  double state_bytes = 0;
  // The part of the first two that is a mixture's experts, of which a pass uses just some.
  double expert_bytes = 0;
  double expert_parameters = 0;
  ExpertShape experts;
};

struct Load {
  int requests = 1;
  // Of each one's context.
  int tokens = 0;
  int draft_tokens = 0;
};

struct BreakEven {
  // Accepted over drafted tokens.
  double share;
  // The chance that a token is accepted, given those before it, which gives that share.
  double chance;
};

// Nothing if even drafts that are always right would not pay.
std::optional<BreakEven> EstimateBreakEven(const PassCost& target, const PassCost& draft,
                                           const Card& card, const Load& load);

}  // namespace outrider::plan
