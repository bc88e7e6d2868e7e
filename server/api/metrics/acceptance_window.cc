#include "server/api/metrics/acceptance_window.h"

#include <algorithm>
#include <cmath>

namespace outrider {
namespace {

// An answer's peers count as this many scored tokens of its own. Real answers differ by about as
// much as chance makes samples of this size differ.
constexpr double kPeerTokens = 16;
// With fewer in the window, earlier ones make up the number: more would lag, and fewer jump about.
constexpr double kLeastGuesses = 64;
constexpr double kDisplacedShare = 0.1;

DraftTally ToppedUp(DraftTally latest, const DraftTally& earlier) {
  const double lacking = kLeastGuesses - latest.Guesses();
  if (lacking > 0 && earlier.Guesses() > 0) {
    latest += earlier * std::min(lacking / earlier.Guesses(), 1.0);
  }
  return latest;
}

// One answer may have all the guesses needed, but answers differ, so it displaces only a share.
void Remember(const DraftTally& leaving, DraftTally& earlier) {
  if (leaving.Guesses() > 0 && earlier.Guesses() > 0) {
    const double room = (kLeastGuesses - leaving.Guesses()) / earlier.Guesses();
    earlier = earlier * std::clamp(room, 1 - kDisplacedShare, 1.0);
  }
  earlier += leaving;
}

// Gives its last draft the ending that is to be expected, if each guess is right with `chance`.
void FinishLastDraft(AcceptanceWindow::Answer& answer, double chance) {
  double accepted = 0;
  for (int depth = 1; depth <= answer.depth_left; ++depth) accepted += std::pow(chance, depth);
  answer.tally += {.accepted = accepted,
                   .rejected = 1 - std::pow(chance, answer.depth_left),
                   .emitted = accepted + 1,
                   .scored = accepted + 1};
  answer.unknown = std::max(answer.unknown - accepted - 1, 0.0);
}

}  // namespace

DraftTally& DraftTally::operator+=(const DraftTally& other) {
  drafts += other.drafts;
  drafted += other.drafted;
  accepted += other.accepted;
  rejected += other.rejected;
  emitted += other.emitted;
  scored += other.scored;
  return *this;
}

DraftTally DraftTally::operator*(double factor) const {
  return {drafts * factor,   drafted * factor, accepted * factor,
          rejected * factor, emitted * factor, scored * factor};
}

void DraftTally::Add(const TokenScore& score) {
  drafts += score.drafted > 0 ? 1 : 0;
  drafted += score.drafted;
  accepted += score.kind == TokenScore::kRight ? 1 : 0;
  rejected += score.kind == TokenScore::kWrong ? 1 : 0;
  emitted += 1;
}

DraftTally AcceptanceWindow::Add(Answer answer) {
  if (answers_.size() == kAnswers) {
    Remember(answers_.front().tally, earlier_[answers_.front().group]);
    answers_.pop_front();
  }
  Answer& added = answers_.emplace_back(answer);
  if (added.unknown > 0 && added.depth_left > 0) {
    const DraftTally peers = Peers(added.group);
    FinishLastDraft(added, peers.accepted / peers.Guesses());
  }
  return Estimate(added);
}

DraftTally AcceptanceWindow::Total() const {
  DraftTally total;
  for (const Answer& answer : answers_) total += Estimate(answer);
  return total;
}

DraftTally AcceptanceWindow::Peers(size_t group) const {
  DraftTally peers;
  for (const Answer& answer : answers_) {
    if (answer.group == group) peers += answer.tally;
  }
  const auto earlier = earlier_.find(group);
  return earlier == earlier_.end() ? peers : ToppedUp(peers, earlier->second);
}

DraftTally AcceptanceWindow::Estimate(const Answer& answer) const {
  if (answer.unknown == 0) return answer.tally;
  const DraftTally peers = Peers(answer.group);
  if (peers.scored == 0) return answer.tally;
  DraftTally sample = peers * (kPeerTokens / peers.scored);
  sample += answer.tally;
  DraftTally estimate = sample * (answer.unknown / sample.scored);
  estimate += answer.tally;
  return estimate;
}

}  // namespace outrider
