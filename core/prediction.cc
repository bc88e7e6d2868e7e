#include "core/prediction.h"

#include <algorithm>

namespace outrider {
namespace {

// A match of this length is trusted.
constexpr int kSureMatch = 4;
// Code repeats itself, so places are told apart by this many tokens, and only then by distance.
constexpr int kLongestMatch = 16;
// A shorter match counts for more within this distance of the anchor.
constexpr int kNear = 32;
// Bounds the search in a text that is mostly one token.
constexpr ptrdiff_t kMostCandidates = 512;

}  // namespace

PredictionFollower::PredictionFollower(std::span<const TokenId> prediction)
    : prediction_(prediction) {
  places_.reserve(prediction.size());
  for (int place = 1; place <= std::ssize(prediction); ++place) {
    places_.emplace_back(prediction[place - 1], place);
  }
  std::ranges::sort(places_);
}

void PredictionFollower::Advance(std::span<const TokenId> answer) {
  if (matched_ >= kSureMatch && place_ < std::ssize(prediction_) &&
      prediction_[place_] == answer.back()) {
    ++place_;
    ++matched_;
  } else {
    FindPlace(answer);
  }
  if (matched_ >= kSureMatch) anchor_ = place_;
}

// An edit seldom goes back.
int PredictionFollower::Distance(int place) const {
  return place >= anchor_ ? place - anchor_ : 4 * (anchor_ - place);
}

void PredictionFollower::FindPlace(std::span<const TokenId> answer) {
  const auto same =
      std::ranges::equal_range(places_, answer.back(), {}, &std::pair<TokenId, int>::first);
  const auto ahead = std::ranges::lower_bound(same, std::pair(answer.back(), anchor_));
  const auto first = ahead - std::min(ahead - same.begin(), kMostCandidates / 2);
  const auto last = ahead + std::min(same.end() - ahead, kMostCandidates / 2);
  matched_ = 0;
  for (auto candidate = first; candidate != last; ++candidate) {
    const int place = candidate->second;
    const int most = std::min({kLongestMatch, place, static_cast<int>(answer.size())});
    int length = 1;
    while (length < most && prediction_[place - 1 - length] == answer[answer.size() - 1 - length])
      ++length;
    if (length > matched_ || (length == matched_ && Distance(place) < Distance(place_))) {
      matched_ = length;
      place_ = place;
    }
  }
}

std::span<const TokenId> PredictionFollower::Expected() const {
  const std::span rest = prediction_.subspan(place_);
  // A wrong guess costs a row, and an answer unlike its prediction has many short matches.
  const int unsure = Distance(place_) <= kNear ? matched_ - 1 : 0;
  const int length = matched_ >= kSureMatch ? 2 * matched_ : std::max(unsure, 0);
  return rest.first(std::min<size_t>(rest.size(), length));
}

}  // namespace outrider
