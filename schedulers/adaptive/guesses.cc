#include "guesses.h"

#include <algorithm>
#include <tuple>

namespace outrider::adaptive {
namespace {

struct Guess {
  // Never above that of an earlier one in its draft, since only a prefix can be kept.
  float rank;
  int node;
  int drafter;
};

std::vector<Guess> ByWorth(const CostModel& costs, std::span<const Drafter> drafters,
                           const Terms& terms, double key_seconds) {
  std::vector<Guess> guesses;
  for (int index = 0; index < std::ssize(drafters); ++index) {
    const Drafter& drafter = drafters[index];
    // Only the cost that sets it apart from the others matters to the order.
    const double own = terms.price * costs.pace * drafter.length * key_seconds;
    float rank = INFINITY;
    for (int node = 0; node < std::ssize(drafter.chances); ++node) {
      if (node >= drafter.least)
        rank = std::min<float>(rank, drafter.weight * drafter.chances[node] - own);
      guesses.push_back({rank, node, index});
    }
  }
  std::ranges::sort(guesses, {},
                    [](const Guess& guess) { return std::tuple(-guess.rank, guess.node); });
  return guesses;
}

}  // namespace

Guesses ChooseGuesses(const CostModel& costs, const StepLoad& load,
                      std::span<const Drafter> drafters, const Terms& terms,
                      std::optional<Stage> proposer) {
  if (terms.rows <= 0) return {.counts = std::vector<int>(drafters.size())};
  const double pass_key_seconds = proposer ? costs.proposers[*proposer].key_seconds : 0;
  std::vector<Guess> guesses =
      ByWorth(costs, drafters, terms, costs.pair_seconds + pass_key_seconds);
  const double base_seconds = costs.Seconds(load);
  Guesses best = {.counts = std::vector<int>(drafters.size())};
  // The passes are skipped only if nobody needs them.
  double skipped = 1;
  for (const Drafter& drafter : drafters) skipped *= 1 - drafter.needed;
  // A further pass may cost more than its few guesses give, so each greatest depth is tried.
  for (int limit = kMaxDraftNodes; limit > 0 && !guesses.empty();) {
    Guesses next = {.counts = std::vector<int>(drafters.size())};
    StepLoad sum = load;
    sum.stage = proposer.value_or(load.stage);
    double worth = 0;
    std::vector<double> tokens(drafters.size());
    std::ranges::transform(drafters, tokens.begin(), &Drafter::margin);
    const int count = std::min<int>(terms.rows, std::ssize(guesses));
    for (int i = 0; i < count; ++i) {
      const auto [rank, node, index] = guesses[i];
      const Drafter& drafter = drafters[index];
      const double gain = drafter.offer_rate * drafter.chances[node];
      ++next.counts[index];
      next.tokens += gain;
      next.rent_seconds += drafter.rent_seconds * (node == 0 ? 1 + gain : gain);
      tokens[index] += gain + (node == 0 ? drafter.offer_rate * drafter.hope : 0);
      worth += drafter.weight * gain;
      sum.AddNodes(drafter.length, drafter.offer_rate);
      if (proposer) sum.AddPasses(drafter.length, node, node + 1);
      if (node == 0) {
        sum.drafts += drafter.offer_rate;
        sum.AddCatchUp(drafter.length, drafter.catch_up);
      }

      const bool forced = rank == INFINITY;
      const bool pads = costs.PadsForFree() && costs.Bucket(sum.rows + 1) == costs.Bucket(sum.rows);
      if (i + 1 < count && (forced ? guesses[i + 1].rank == INFINITY : pads)) continue;
      next.seconds = costs.Seconds(sum) - skipped * costs.ProposingSeconds(sum) - base_seconds +
                     next.rent_seconds;
      next.surplus = worth - terms.price * next.seconds;
      if (!forced && (next.surplus <= best.surplus || next.seconds > terms.most_seconds)) continue;
      next.spare_seconds = std::ranges::min(tokens) * terms.token_seconds - next.seconds -
                           next.tokens * terms.prompt_seconds;
      if (forced || next.spare_seconds >= 0) best = next;
    }
    if (!proposer) break;
    limit = std::ranges::max(guesses, {}, &Guess::node).node;
    limit -= limit / 8;
    std::erase_if(guesses, [&](const Guess& guess) { return guess.node >= limit; });
  }
  return best;
}

}  // namespace outrider::adaptive
