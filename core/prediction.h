#pragma once

#include <span>
#include <utility>
#include <vector>

#include "outrider/types.h"

namespace outrider {

// Keeps an answer's place in the text that its client expects, and finds it again after each
// difference. `prediction` must outlive it.
class PredictionFollower {
 public:
  explicit PredictionFollower(std::span<const TokenId> prediction);

  // Call it each time that the answer has grown by a token.
  void Advance(std::span<const TokenId> answer);
  // What should come next: the more tokens have matched, the more of it.
  std::span<const TokenId> Expected() const;

 private:
  void FindPlace(std::span<const TokenId> answer);
  int Distance(int place) const;

  std::span<const TokenId> prediction_;
  // Each token with the place after it, sorted.
  std::vector<std::pair<TokenId, int>> places_;
  int place_ = 0;
  // How many tokens before `place_` are the answer's last.
  int matched_ = 0;
  // The last place that was beyond doubt.
  int anchor_ = 0;
};

}  // namespace outrider
