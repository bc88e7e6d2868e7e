// Which guesses are worth their time, before drafting and again after it.
#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "cost_model.h"

namespace outrider::adaptive {

// A request that decodes, and whose draft is the scheduler's to choose.
struct Drafter {
  // Into the plan.
  size_t index = 0;
  int length = 0;
  double tokens_left = 1;
  // For each node after the root, the chance that it is accepted if there is a draft.
  std::span<const float> chances;
  float offer_rate = 1;
  // The chance that its proposer is asked at all, which the offer rate includes.
  float needed = 1;
  // What one of its tokens is worth. The mean is 1.
  double weight = 1;
  // The share by which a step may slow it, and tokens that a draft counts as giving it in addition.
  double margin = INFINITY;
  double hope = 0;
  // Rows of catching up that come with every draft, the time for a longer backlog, and what each of
  // its tokens pays toward that.
  int catch_up = 0;
  double owed_seconds = 0;
  double rent_seconds = 0;
  // Guesses that it has in any case.
  int least = 0;
};

// The terms on which a step trades time for tokens.
struct Terms {
  // The rows that guesses may take, and the most time that they may add.
  int rows = 0;
  double most_seconds = INFINITY;
  // The tokens that a second is worth.
  double price = 0;
  // With no speculation, a request gets a token in this time, others' prompts included.
  double token_seconds = 1;
  // An answer that ends sooner may let a prompt in sooner, which holds everybody up: this much for
  // each guess that is accepted.
  double prompt_seconds = 0;
};

struct Guesses {
  // How many each drafter gets.
  std::vector<int> counts;
  // What they add to the step. The time includes the rents.
  double tokens = 0;
  double seconds = 0;
  double rent_seconds = 0;
  // What they are worth beyond their price, in tokens.
  double surplus = 0;
  // How much longer the step could be before it is too slow for some drafter.
  double spare_seconds = 0;
};

// Adds guesses to `load` in the order of their worth, prices the step wherever its cost may jump,
// and returns the best that is too slow for nobody. They take a proposer's passes too, if it is yet
// to draft them.
Guesses ChooseGuesses(const CostModel& costs, const StepLoad& load,
                      std::span<const Drafter> drafters, const Terms& terms,
                      std::optional<Stage> proposer = {});

}  // namespace outrider::adaptive
