#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "outrider/draft.h"
#include "outrider/matrix.h"
#include "outrider/request.h"
#include "outrider/sampler.h"

namespace outrider {

struct VerifierTraits {
  // Whether answers keep the target's distribution, and greedy or seeded ones its very tokens. If
  // not, the server warns at start.
  bool exact = true;
  // If it is not exact, what that warning should say.
  std::string caveat = "answers differ from the model's own";
};

// One request's draft. Plain decoding is a draft with only its root.
struct VerifyItem : RequestState {
  // Row first_row + i of the logits scores what follows node i.
  int first_row = 0;
  // Host memory, valid and already trimmed.
  const Draft* draft = nullptr;
  DraftProbabilities probabilities;
};

// Valid during the call.
struct VerifyBatch {
  std::span<const VerifyItem> items;
  // The target's raw logits, which the verifier may overwrite.
  Matrix logits;
  // For each row of them, how the target draws its token, under NoiseUse::kTarget.
  std::span<const SampleRow> sampling;
};

struct Verdict {
  // The last accepted node; 0 if none was.
  int32_t last_node;
  // The token that follows it.
  TokenId next_token;
};

// Decides how much of each draft stands. Called on the engine's thread; it may queue device work,
// but neither wait nor allocate there. An exception or an impossible verdict stops the engine.
class Verifier {
 public:
  virtual ~Verifier() = default;

  virtual VerifierTraits Traits() const = 0;
  // Called each time before the scheduler sees a draft. A verifier that knows the chances better
  // than the proposer may overwrite `confidence`, the draft's own array, with values that never
  // rise.
  virtual void Reassess(const Request& /*request*/, const Draft& /*draft*/,
                        std::span<float> /*confidence*/) const {}
  // `out` is device memory, one for each item.
  virtual void Verify(const VerifyBatch& batch, Verdict* out) = 0;
};

}  // namespace outrider
