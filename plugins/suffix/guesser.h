#pragma once

#include <span>
#include <vector>

#include "match_index.h"
#include "outrider/request.h"
#include "past_answers.h"
#include "successor_table.h"

namespace outrider::suffix {

// All that may shape one request's draft. It refers to the caller's.
struct Evidence {
  const SamplingSettings& sampling;
  std::span<const TokenId> text;
  const MatchIndex& index;
  // From the request's own rows, and from the warm start.
  const SuccessorTable& recycled;
  const SuccessorTable& warm;
  // May be null.
  const AnswersOfSalt* past = nullptr;
  int longest_match = kLongestMatch;
};

// Estimates what comes next. Each source votes, with a weight for how well it knows the ending.
class Guesser {
 public:
  // For the token at `position`, which follows `ending`. In no order, and valid until the next
  // call.
  std::span<const Successor> Guess(const Evidence& evidence, const Ending& ending, int position);
  // Of the last call.
  int LongestMatch() const { return longest_; }

 private:
  void CountMatches(const Evidence& evidence, const Ending& ending);
  void CountSuccessors(const Successors& successors, float weight);
  void Vote(TokenId token, float weight);
  void ShareNoise(const SamplingSettings& sampling, int position);

  std::vector<Match> matches_;
  int longest_ = 0;
  std::vector<Successor> votes_;
  // The weight of all tokens that have no vote.
  float others_ = 0;
};

}  // namespace outrider::suffix
