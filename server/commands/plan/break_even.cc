#include "server/commands/plan/break_even.h"

#include <cmath>

namespace outrider::plan {
namespace {

// What this engine reaches on the H100 at the 8B shape.
constexpr double kShareOfBandwidth = 0.9;
constexpr double kShareOfFlops = 0.58;
constexpr double kSecondsPerLayer = 16e-6;

double PassSeconds(const PassCost& cost, const Card& card, const Load& load, int rows_each) {
  const double bandwidth = kShareOfBandwidth * card.bytes_per_second;
  const int rows = load.requests * rows_each;
  const double reading =
      (cost.weight_bytes - cost.expert_bytes * (1 - cost.experts.ShareChosenBy(rows))) / bandwidth;
  const double active =
      cost.parameters - cost.expert_parameters * (1 - cost.experts.ShareChosenBy(1));
  const double computing = 2 * active * rows / (kShareOfFlops * card.flops);
  // A state is read and written, and with a draft, read again to take in the accepted path.
  const double states = cost.state_bytes * load.requests * (rows_each > 1 ? 3 : 2);
  // The two overlap, though not fully where they are alike. A request's rows read its KV once.
  return std::hypot(reading, computing) +
         (cost.kv_bytes_per_token * load.requests * load.tokens + states) / bandwidth +
         kSecondsPerLayer * cost.layers;
}

double ExpectedAccepted(double chance, int draft_tokens) {
  double accepted = 0;
  for (int i = 0; i < draft_tokens; ++i) accepted = chance * (1 + accepted);
  return accepted;
}

}  // namespace

std::optional<BreakEven> EstimateBreakEven(const PassCost& target, const PassCost& draft,
                                           const Card& card, const Load& load) {
  const double drafting = draft.drafts_blocks
                              ? PassSeconds(draft, card, load, load.draft_tokens + 1)
                              : load.draft_tokens * PassSeconds(draft, card, load, 1);
  const double step = drafting + PassSeconds(target, card, load, load.draft_tokens + 1);
  const double needed = step / PassSeconds(target, card, load, 1) - 1;
  if (needed >= load.draft_tokens) return std::nullopt;
  double low = 0;
  double high = 1;
  while (high - low > 1e-6) {
    const double middle = (low + high) / 2;
    (ExpectedAccepted(middle, load.draft_tokens) < needed ? low : high) = middle;
  }
  return BreakEven{needed / load.draft_tokens, high};
}

}  // namespace outrider::plan
