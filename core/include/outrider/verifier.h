#pragma once

#include <cstdint>
#include <span>

#include "outrider/draft.h"
#include "outrider/matrix.h"
#include "outrider/request.h"
#include "outrider/sampler.h"

namespace outrider {

struct VerifierTraits {
  // Whether answers keep the target's distribution, and greedy or seeded ones its very tokens. If
  // not, the server warns at start.
  bool exact = true;
};

// One request's draft. Plain decoding is a draft with only its root.
struct VerifyItem {
  const Request* request = nullptr;
  int slot = 0;
  // The position of the token after the root.
  int position = 0;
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
  // `out` is device memory, one for each item.
  virtual void Verify(const VerifyBatch& batch, Verdict* out) = 0;
};

}  // namespace outrider
