#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "outrider/types.h"

namespace outrider {

// The words in a mask, which has a bit for each token.
inline int MaskWords(int vocabulary) { return CeilDiv(vocabulary, 32); }

// Says whether to give up. Work that may be long asks it at least once a millisecond, and it costs
// about as much as reading the clock.
using GiveUp = std::function<bool()>;

// Follows one answer through its grammar, on the host. For one thread at a time. Nothing here
// throws: a matcher that fails allows no further token.
class ConstraintMatcher {
 public:
  virtual ~ConstraintMatcher() = default;

  // Moves past the token if it is allowed, and else changes nothing.
  virtual bool Accept(TokenId token) = 0;
  // Takes back the last token that was accepted.
  virtual void Undo() = 0;
  // Sets the bits of the tokens that may come next, as in LogitEdits::allowed, and clears the rest.
  // Returns false if it gave up. The mask then means nothing, and the matcher is as it was.
  virtual bool FillMask(std::span<uint32_t> mask, const GiveUp& give_up) = 0;
  // The likeliest spelling of the text that must come next, as far as it got before it gave up.
  virtual std::vector<TokenId> Forced(const GiveUp& give_up) = 0;
  // Why it has failed. Empty if it has not.
  virtual std::string Fault() const { return {}; }
};

// The answers that a request may give. Immutable and thread-safe.
class Constraint {
 public:
  virtual ~Constraint() = default;
  virtual std::unique_ptr<ConstraintMatcher> Start() const = 0;
};

}  // namespace outrider
