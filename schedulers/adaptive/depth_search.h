#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "cost_model.h"

namespace outrider::adaptive {

// A request that decodes, and whose draft is the scheduler's to choose.
struct Drafter {
  // Into the plan.
  size_t index = 0;
  int length = 0;
  // For each depth that it may have, the chance that a draft is accepted that far.
  std::span<const float> reach;
  // How far off the first of those may be, and what it has lately been at its temperature.
  double doubt = 0;
  double peers_rate = 1;
  // The chance that it gets a draft at all.
  double offer_rate = 1;
  // Rows of catching up that come with every draft, and one step's share of the time for the rest.
  int usual_catch_up = 0;
  double arrears_seconds = 0;
  // Tokens that its answer is expected to have, and those of them still to come.
  double answer_tokens = 1;
  double tokens_left = 1;
  // The time that it is ahead of the plain pace, or behind it.
  double slack_seconds = 0;

  double ExpectedTokens(int depth) const;
};

// From 0 to 1: how far bad luck counts. Among few requests it evens out from answer to answer, but
// in a crowd somebody always has it, and sets the 99th percentile.
inline double Crowd(int requests) { return std::min(requests / 128.0, 1.0); }

// The pace that requests would have with no speculation, against which slowdowns are judged.
struct PlainPace {
  int requests = 0;
  // Of a step in which they decode and do nothing else.
  double step_seconds = 0;
  // Answers that end sooner let more prompts in, which hold everybody up: this much for each token.
  double prefill_seconds = 0;
  double margin = 0;
  // Where answers are due to end together, one that falls behind the others sits through so many
  // times more prompts than where their ends are spread evenly.
  double bunching = 1;

  double TokenSeconds() const { return step_seconds + prefill_seconds * requests; }
  // What a drafted token saves its own request.
  double LeadSeconds() const { return step_seconds + bunching * prefill_seconds * requests; }
  double Credit(double tokens) const { return TokenSeconds() + (tokens - 1) * LeadSeconds(); }
  // What a step that gives `tokens` in all, and takes `extra` for its drafts, costs each request.
  double Charge(double tokens, double extra) const {
    return step_seconds + extra + prefill_seconds * (requests + bunching * (tokens - requests));
  }
  // The most that a step may charge a drafter with a draft of this depth, so that its answer stays
  // within the margin even with some bad luck.
  double Allowance(const Drafter& drafter, int depth) const;
};

struct DepthChoice {
  // For each drafter.
  std::vector<int> depths;
  // Expected of the whole step, and the time that the drafts add to it.
  double tokens = 0;
  double extra_seconds = 0;
  // The lowest chance among the guesses that it plans for.
  double least_chance = 1;
};

// Finds the depths that score best and slow no drafter past its allowance. For each greatest depth
// it adds guesses in the order of their worth, and prices the step wherever its cost may jump. Its
// arguments must outlive it.
class DepthSearch {
 public:
  using Score = std::function<double(double tokens, double extra_seconds)>;

  DepthSearch(const CostModel& costs, std::span<const Drafter> drafters, const PlainPace& pace);

  // Adds to `base` at most `rows`. With no draft, the score is `plain_score`.
  DepthChoice Best(const StepLoad& base, int rows, double plain_score, const Score& score) const;

 private:
  struct Guess {
    float worth;
    int drafter;
    int depth;
    double allowance;
  };

  const CostModel& costs_;
  std::span<const Drafter> drafters_;
  const PlainPace& pace_;
  std::vector<Guess> guesses_;
  std::vector<double> plain_allowances_;
  int deepest_ = 0;
};

}  // namespace outrider::adaptive
