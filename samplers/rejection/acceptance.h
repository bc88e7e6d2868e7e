// The two acceptance rules, shared by the kernel and its CPU twin.
#pragma once

#include <cmath>
#include <cstdint>

#include "outrider/device.h"
#include "outrider/draft.h"
#include "outrider/matrix.h"
#include "outrider/noise.h"
#include "outrider/sampler.h"
#include "outrider/verifier.h"

namespace outrider::rejection {

// One for each row of the logits.
struct Node {
  TokenId token;
  int32_t parent;
};

struct Case {
  int32_t first_row;
  int32_t size;
  // Of the token after the root.
  int32_t position;
  uint64_t seed;
  DraftProbabilities q;
};

// Device memory.
struct Evidence {
  const Case* cases;
  int32_t count;
  const Node* nodes;
  // For each row: the token that the target draws, and, if any case is classic, its distribution.
  const TokenId* drawn;
  const RowOdds* odds;
  Matrix processed;
};

// Follows the guesses that equal the target's own draws, so the answer cannot depend on the draft.
OUTRIDER_HOST_DEVICE inline int FollowDraws(const Evidence& evidence, const Case& c) {
  const Node* nodes = evidence.nodes + c.first_row;
  int last = 0;
  for (int node = 1; node < c.size; ++node) {
    if (nodes[node].parent == last && nodes[node].token == evidence.drawn[c.first_row + last]) {
      last = node;
    }
  }
  return last;
}

// The target's and the proposer's probability for `token` to follow `node`.
OUTRIDER_HOST_DEVICE inline float P(const Evidence& evidence, const Case& c, int node, int token) {
  const int row = c.first_row + node;
  return expf(evidence.processed.Row<float>(row)[token] - evidence.odds[row].log_total);
}
OUTRIDER_HOST_DEVICE inline float Q(const Case& c, int node, int token) {
  return token < c.q.width ? c.q.data[node * c.q.stride + token] : 0;
}

// Accepts each token of a chain with probability min(1, p/q), up to the first that fails. One with
// no q was not drawn from it, as after logits of NaN, and would otherwise always pass.
OUTRIDER_HOST_DEVICE inline int TestChain(const Evidence& evidence, const Case& c) {
  int last = 0;
  for (; last + 1 < c.size; ++last) {
    const TokenId token = evidence.nodes[c.first_row + last + 1].token;
    const uint64_t key = NoiseKey(c.seed, c.position + last, NoiseUse::kAcceptanceTest);
    const float uniform = UniformFromBits(RandomBits(key, 0));
    const float q = Q(c, last, token);
    if (!(q > 0 && uniform * q < P(evidence, c, last, token))) break;
  }
  return last;
}

// The verdict, unless NeedsResample.
OUTRIDER_HOST_DEVICE inline Verdict Judge(const Evidence& evidence, const Case& c) {
  const int last = c.q.data == nullptr ? FollowDraws(evidence, c) : TestChain(evidence, c);
  return {last, evidence.drawn[c.first_row + last]};
}

OUTRIDER_HOST_DEVICE inline bool NeedsResample(const Case& c, const Verdict& verdict) {
  return c.q.data != nullptr && verdict.last_node + 1 < c.size;
}

struct Candidate {
  float score;
  TokenId token;
};

OUTRIDER_HOST_DEVICE inline Candidate Better(Candidate a, Candidate b) {
  return b.score > a.score || (b.score == a.score && b.token < a.token) ? b : a;
}

// Over all tokens, the best of these is a draw from max(0, p - q). If rounding leaves nothing
// there, the target's own draw stands.
OUTRIDER_HOST_DEVICE inline Candidate Resample(const Evidence& evidence, const Case& c,
                                               const Verdict& verdict, int first, int step) {
  const int node = verdict.last_node;
  const uint64_t key = NoiseKey(c.seed, c.position + node, NoiseUse::kResample);
  Candidate best = {-INFINITY, verdict.next_token};
  for (TokenId token = first; token < evidence.processed.columns; token += step) {
    const float excess = P(evidence, c, node, token) - Q(c, node, token);
    if (excess > 0) {
      best = Better(best, {logf(excess) + GumbelFromBits(RandomBits(key, token)), token});
    }
  }
  return best;
}

void DecideOnCpu(const Evidence& evidence, Verdict* verdicts);
void DecideOnCuda(Device& device, const Evidence& evidence, Verdict* verdicts);

}  // namespace outrider::rejection
