#include "depth_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace outrider::adaptive {
namespace {

// A fall in worth this large parts two kinds of request.
constexpr float kClassGap = 0.05F;
// The unluckiest of n requests is about this many times ln n standard deviations behind.
constexpr double kBadLuck = 0.45;
// Every request is looked at in every step, so its rate stands out only this much further away.
constexpr double kClearly = 2;

// Tokens a step, over a whole answer.
struct Yield {
  double tokens;
  double unlucky_tokens;
};

// If its guesses are `boost` times as likely as they seem.
Yield YieldAt(const Drafter& drafter, int depth, double boost, double deviations) {
  double factor = 1;
  double accepted = 0;
  double squared = 0;
  for (int level = 0; level < depth; ++level) {
    const double chance =
        drafter.offer_rate * std::min(drafter.reach[level] * (factor *= boost), 1.0);
    accepted += chance;
    squared += chance * (2 * level + 1);
  }
  const double tokens = 1 + accepted;
  const double variance = std::max(squared - accepted * accepted, 0.0);
  return {tokens, tokens - deviations * std::sqrt(variance * tokens / drafter.answer_tokens)};
}

}  // namespace

double Drafter::ExpectedTokens(int depth) const {
  return 1 + offer_rate * std::reduce(reach.begin(), reach.begin() + depth, 0.0);
}

double PlainPace::Allowance(const Drafter& drafter, int depth) const {
  const double deviations = kBadLuck * std::log(requests);
  const double bad_luck = deviations * Crowd(requests);
  // Among many, somebody always looks slow by chance, and would stop the drafts that could show
  // otherwise. So only what is known of a request counts against them.
  const double rate = depth > 0 ? drafter.reach[0] : 1;
  const double error = deviations * drafter.doubt;
  const double hoped = std::min(rate + error, 1.0);
  const Yield own = YieldAt(drafter, depth, hoped / rate, bad_luck);
  // But they cannot all be ahead of each other: each is like its peers, unless it clearly is not.
  const double usual =
      std::clamp(drafter.peers_rate, rate - kClearly * error, rate + kClearly * error);
  const Yield among_peers = YieldAt(drafter, depth, usual / rate, bad_luck);
  const double on_pace = TokenSeconds() * (own.unlucky_tokens + own.tokens * margin) +
                         (LeadSeconds() - TokenSeconds()) * (among_peers.unlucky_tokens - 1);

  const double ahead = drafter.slack_seconds / drafter.tokens_left;
  if (ahead > 0) return on_pace + own.tokens * ahead;
  // One that is behind loses the margin and no more, and gains nothing if drafts that help it stop.
  const double token_margin = margin * TokenSeconds();
  const double spent = token_margin * (drafter.answer_tokens / drafter.tokens_left - 1);
  return std::max(on_pace + own.tokens * std::clamp(ahead + spent, -token_margin, 0.0),
                  std::min(on_pace, Credit(among_peers.tokens)));
}

DepthSearch::DepthSearch(const CostModel& costs, std::span<const Drafter> drafters,
                         const PlainPace& pace)
    : costs_(costs), drafters_(drafters), pace_(pace) {
  const double plain_rate = pace.requests / pace.step_seconds;
  for (int index = 0; index < std::ssize(drafters); ++index) {
    const Drafter& drafter = drafters[index];
    // Only what sets it apart from the others matters to the order.
    const double own_seconds =
        costs.pace * drafter.length * (costs.draft_key_seconds + costs.pair_seconds);
    plain_allowances_.push_back(pace.Allowance(drafter, 0));
    float worth = INFINITY;
    for (int depth = 1; depth <= std::ssize(drafter.reach); ++depth) {
      const double seconds = own_seconds + (depth == 1 ? drafter.arrears_seconds : 0);
      worth = std::min(worth, static_cast<float>(drafter.reach[depth - 1] -
                                                 seconds * plain_rate / drafter.offer_rate));
      guesses_.push_back({worth, index, depth, pace.Allowance(drafter, depth)});
      deepest_ = std::max(deepest_, depth);
    }
  }
  std::ranges::sort(guesses_, [](const Guess& a, const Guess& b) {
    return a.worth != b.worth ? a.worth > b.worth : a.depth < b.depth;
  });
}

DepthChoice DepthSearch::Best(const StepLoad& base, int rows, double plain_score,
                              const Score& score) const {
  const double base_seconds = costs_.Seconds(base);
  DepthChoice best = {std::vector<int>(drafters_.size()), static_cast<double>(pace_.requests)};
  double best_score = plain_score;
  std::vector<Guess> guesses = guesses_;
  for (int limit = deepest_; limit > 0; limit -= 1 + limit / 8) {
    std::erase_if(guesses, [limit](const Guess& guess) { return guess.depth > limit; });
    DepthChoice choice = {std::vector<int>(drafters_.size()), static_cast<double>(pace_.requests)};
    std::vector<double> allowances = plain_allowances_;
    StepLoad load = base;
    double arrears = 0;
    int bucket = costs_.Bucket(load.rows);
    const int count = std::min(rows, static_cast<int>(guesses.size()));
    for (int i = 0; i < count; ++i) {
      const auto [worth, index, depth, allowance] = guesses[i];
      const Drafter& drafter = drafters_[index];
      const double tokens = drafter.offer_rate * drafter.reach[depth - 1];
      choice.depths[index] = depth;
      choice.tokens += tokens;
      choice.least_chance = std::min<double>(choice.least_chance, drafter.reach[depth - 1]);
      allowances[index] = allowance;
      load.AddNodes(drafter.length, drafter.offer_rate);
      load.AddDraftPass(drafter.length, depth - 1);
      if (depth == 1) {
        load.catch_up_rows += drafter.usual_catch_up;
        arrears += drafter.arrears_seconds;
      }

      if (load.rows > bucket) bucket = costs_.Bucket(load.rows);
      if (i + 1 < count && load.rows + 1 <= bucket && worth - guesses[i + 1].worth < kClassGap)
        continue;
      choice.extra_seconds = costs_.Seconds(load) - base_seconds + arrears;
      const double value = score(choice.tokens, choice.extra_seconds);
      if (value > best_score &&
          pace_.Charge(choice.tokens, choice.extra_seconds) <= std::ranges::min(allowances)) {
        best_score = value;
        best = choice;
      }
    }
  }
  return best;
}

}  // namespace outrider::adaptive
