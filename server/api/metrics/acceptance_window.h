#pragma once

#include <cstddef>
#include <deque>
#include <map>

#include "core/engine/full_draft.h"

namespace outrider {

// Of one proposer's full drafts. An estimate makes fractions of them.
struct DraftTally {
  DraftTally& operator+=(const DraftTally& other);
  DraftTally operator*(double factor) const;
  // A token of one of these drafts. It is not counted in `scored`.
  void Add(const TokenScore& score);
  double Guesses() const { return accepted + rejected; }

  double drafts = 0;
  double drafted = 0;
  double accepted = 0;
  // Drafts that ended at a wrong guess.
  double rejected = 0;
  // The accepted tokens, and those of the target's that followed them.
  double emitted = 0;
  // The tokens of the answer that this is known of, whichever proposer drafted them, if any did.
  double scored = 0;
};

// Estimates what one proposer's full drafts would have done over the whole of the latest answers.
// The tokens that nothing guessed count at the rates of their answer's other tokens. Where those
// are few, the rates lean on the other answers of its group. For one thread at a time.
class AcceptanceWindow {
 public:
  static constexpr size_t kAnswers = 20;

  struct Answer {
    // Answers that are likely to accept alike.
    size_t group = 0;
    DraftTally tally;
    // Tokens that are TokenScore::kUnknown.
    double unknown = 0;
    // How much deeper its last draft would go, if that was right until the guesses ran out.
    int depth_left = 0;
  };

  // Returns the estimate for this answer alone.
  DraftTally Add(Answer answer);
  DraftTally Total() const;

 private:
  DraftTally Peers(size_t group) const;
  DraftTally Estimate(const Answer& answer) const;

  std::deque<Answer> answers_;
  // By group, the answers that have left the window, the older ones fading.
  std::map<size_t, DraftTally> earlier_;
};

}  // namespace outrider
