#pragma once

#include <span>
#include <utility>
#include <vector>

#include "outrider/types.h"

namespace outrider {

// The text that a client expects, with an index. Making it takes time, so do that off the engine's
// thread. It never changes, and a request's choices share it.
class Prediction {
 public:
  // A token, and the place after it.
  using Place = std::pair<TokenId, int>;

  explicit Prediction(std::vector<TokenId> tokens);

  const std::vector<TokenId>& Tokens() const { return tokens_; }
  // In order.
  std::span<const Place> PlacesAfter(TokenId token) const;

 private:
  std::vector<TokenId> tokens_;
  std::vector<Place> places_;
};

// Keeps an answer's place in a prediction, which must outlive it, and finds it again after each
// difference.
class PredictionFollower {
 public:
  explicit PredictionFollower(const Prediction& prediction) : prediction_(&prediction) {}

  // Call it each time that the answer has grown by a token.
  void Advance(std::span<const TokenId> answer);
  // What should come next: the more tokens have matched, the more of it.
  std::span<const TokenId> Expected() const;
  // Whether that is likelier than a proposer's guess.
  bool IsSure() const;

 private:
  void FindPlace(std::span<const TokenId> answer);
  int Distance(int place) const;

  const Prediction* prediction_;
  int place_ = 0;
  // How many tokens before `place_` are the answer's last.
  int matched_ = 0;
  // The last place after a long match.
  int anchor_ = 0;
  // Tokens that it was sure of in a row, and rightly.
  int held_ = 0;
  // How much longer a match must be to be trusted, after some that soon broke.
  int doubt_ = 0;
};

}  // namespace outrider
