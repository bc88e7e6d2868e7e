#include "core/engine/prediction.h"

#include <algorithm>

namespace outrider {
namespace {

// A match of this length is trusted at first.
constexpr int kLongMatch = 4;
// A trusted match that breaks sooner raises doubt, and one that holds twice as long ends it.
constexpr int kWorthHolding = 3;
// Code repeats itself, so places are told apart by this many tokens, and only then by distance.
constexpr int kLongestMatch = 16;
// A shorter match counts for more within this distance of the anchor.
constexpr int kNear = 32;
// Bounds the search in a text that is mostly one token.
constexpr ptrdiff_t kMostCandidates = 512;

}  // namespace

Prediction::Prediction(std::vector<TokenId> tokens) : tokens_(std::move(tokens)) {
  places_.reserve(tokens_.size());
  for (int place = 1; place <= std::ssize(tokens_); ++place) {
    places_.emplace_back(tokens_[place - 1], place);
  }
  std::ranges::sort(places_);
}

std::span<const Prediction::Place> Prediction::PlacesAfter(TokenId token) const {
  return std::ranges::equal_range(places_, token, {}, &Place::first);
}

void PredictionFollower::Advance(std::span<const TokenId> answer) {
  const std::vector<TokenId>& tokens = prediction_->Tokens();
  if (matched_ >= kLongMatch && place_ < std::ssize(tokens) && tokens[place_] == answer.back()) {
    if (IsSure() && ++held_ == 2 * kWorthHolding) doubt_ = 0;
    ++place_;
    ++matched_;
  } else {
    if (IsSure() && held_ < kWorthHolding) doubt_ = std::min(doubt_ + 2, kLongestMatch);
    held_ = 0;
    FindPlace(answer);
  }
  if (matched_ >= kLongMatch) anchor_ = place_;
}

bool PredictionFollower::IsSure() const { return matched_ >= kLongMatch + doubt_; }

// An edit seldom goes back.
int PredictionFollower::Distance(int place) const {
  return place >= anchor_ ? place - anchor_ : 4 * (anchor_ - place);
}

void PredictionFollower::FindPlace(std::span<const TokenId> answer) {
  const std::vector<TokenId>& tokens = prediction_->Tokens();
  const std::span same = prediction_->PlacesAfter(answer.back());
  const auto ahead = std::ranges::lower_bound(same, std::pair(answer.back(), anchor_));
  const auto first = ahead - std::min(ahead - same.begin(), kMostCandidates / 2);
  const auto last = ahead + std::min(same.end() - ahead, kMostCandidates / 2);
  matched_ = 0;
  for (auto candidate = first; candidate != last; ++candidate) {
    const int place = candidate->second;
    const int most = std::min({kLongestMatch, place, static_cast<int>(answer.size())});
    int length = 1;
    while (length < most && tokens[place - 1 - length] == answer[answer.size() - 1 - length])
      ++length;
    if (length > matched_ || (length == matched_ && Distance(place) < Distance(place_))) {
      matched_ = length;
      place_ = place;
    }
  }
}

std::span<const TokenId> PredictionFollower::Expected() const {
  const std::span rest = std::span(prediction_->Tokens()).subspan(place_);
  // A wrong guess costs a row, and an answer unlike its prediction has many short matches.
  const int unsure = doubt_ == 0 && Distance(place_) <= kNear ? matched_ - 1 : 0;
  const int length = IsSure() ? 2 * matched_ : std::max(unsure, 0);
  return rest.first(std::min<size_t>(rest.size(), length));
}

}  // namespace outrider
