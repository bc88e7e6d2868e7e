// The typical acceptance rule, shared by the kernels and their CPU twin.
#pragma once

#include <cmath>
#include <cstdint>

#include "outrider/device.h"
#include "outrider/matrix.h"
#include "outrider/sampler.h"
#include "outrider/verifier.h"

namespace outrider::typical {

// Added to a probability before its logarithm is taken for the entropy, as in vLLM.
inline constexpr float kEpsilon = 1e-5F;
// A row is scanned in this many parts, which are joined in order.
inline constexpr int kSlices = 16;

struct Rule {
  float threshold;
  float alpha;

  // What a guess's probability must exceed. `typical` is exp(-entropy), or a bound on it.
  OUTRIDER_HOST_DEVICE float Bar(float typical) const { return fminf(threshold, alpha * typical); }
};

// One for each row of the logits.
struct Node {
  TokenId token;
  int32_t parent;
  int32_t depth;
  int32_t case_index;
  // A bit for it and each of its ancestors but the root.
  uint64_t path;
};

struct Case {
  int32_t first_row;
  int32_t size;
  bool greedy;
};

// Device memory.
struct Evidence {
  Rule rule;
  const Case* cases;
  int32_t count;
  const Node* nodes;
  // For each row: the token that the target draws, and its distribution. `odds` is null if every
  // case is greedy or has only its root.
  const TokenId* drawn;
  const RowOdds* odds;
  Matrix processed;
};

// What only a pass over some of a row's tokens can tell.
struct Scan {
  float entropy = 0;
  float best_logit = -INFINITY;
  TokenId best_token = INT32_MAX;
};

OUTRIDER_HOST_DEVICE inline Scan Join(const Scan& a, const Scan& b) {
  const bool b_wins =
      b.best_logit > a.best_logit || (b.best_logit == a.best_logit && b.best_token < a.best_token);
  return {a.entropy + b.entropy, b_wins ? b.best_logit : a.best_logit,
          b_wins ? b.best_token : a.best_token};
}

// Either argument may be infinite.
OUTRIDER_HOST_DEVICE inline float Probability(float logit, float log_total) {
  if (logit == -INFINITY) return 0;
  return logit == log_total ? 1 : expf(logit - log_total);
}

// Takes every `step`-th token of the slice from its `first` on.
OUTRIDER_HOST_DEVICE inline Scan ScanSlice(const Evidence& evidence, int row, int slice, int first,
                                           int step) {
  constexpr int kInFlight = 8;
  const int columns = evidence.processed.columns;
  const int width = CeilDiv(columns, kSlices);
  const int end = (slice + 1) * width < columns ? (slice + 1) * width : columns;
  const float* logits = evidence.processed.Row<float>(row);
  const float log_total = evidence.odds[row].log_total;
  Scan scan;
  for (int start = slice * width + first; start < end; start += kInFlight * step) {
    float values[kInFlight];
    for (int i = 0; i < kInFlight; ++i) {
      values[i] = start + i * step < end ? logits[start + i * step] : -INFINITY;
    }
    // One past the end loses to the token at `start`, and adds no entropy.
    for (int i = 0; i < kInFlight; ++i) {
      const float p = Probability(values[i], log_total);
      scan = Join(scan, {p > 0 ? -p * logf(p + kEpsilon) : 0, values[i], start + i * step});
    }
  }
  return scan;
}

// The target's probability for a node's token to follow its parent. Not for a greedy case.
OUTRIDER_HOST_DEVICE inline float ProbabilityOfGuess(const Evidence& evidence, const Case& c,
                                                     int node) {
  const Node& guess = evidence.nodes[c.first_row + node];
  const int row = c.first_row + guess.parent;
  return Probability(evidence.processed.Row<float>(row)[guess.token], evidence.odds[row].log_total);
}

// Whether a guess fails whatever the entropy, which is at most that of the uniform distribution.
OUTRIDER_HOST_DEVICE inline bool Hopeless(const Evidence& evidence, float probability) {
  return probability <= evidence.rule.Bar(1 / static_cast<float>(evidence.processed.columns));
}

// exp(-entropy) is at most the top probability, so most guesses are seen to pass without a scan.
OUTRIDER_HOST_DEVICE inline bool NeedsScan(const Evidence& evidence, const Case& c, int node) {
  if (c.greedy) return false;
  for (int child = node + 1; child < c.size; ++child) {
    if (evidence.nodes[c.first_row + child].parent != node) continue;
    const float highest_bar = evidence.rule.Bar(evidence.odds[c.first_row + node].top + kEpsilon);
    if (ProbabilityOfGuess(evidence, c, child) <= highest_bar) return true;
  }
  return false;
}

// What happens once a node is reached.
struct Outcome {
  // A bit for each of its children that passes.
  uint64_t passing;
  // The token that follows it, if none does.
  TokenId next_token;
};

// slice_of(i) gives the Scan of the i-th slice of the node's row, and is called only if NeedsScan.
template <typename SliceOf>
OUTRIDER_HOST_DEVICE Outcome Examine(const Evidence& evidence, const Case& c, int node,
                                     const SliceOf& slice_of) {
  const bool scans = NeedsScan(evidence, c, node);
  Scan scan;
  for (int slice = 0; scans && slice < kSlices; ++slice) scan = Join(scan, slice_of(slice));

  const TokenId drawn = evidence.drawn[c.first_row + node];
  Outcome outcome = {0, scans ? scan.best_token : drawn};
  for (int child = node + 1; child < c.size; ++child) {
    const Node& guess = evidence.nodes[c.first_row + child];
    if (guess.parent != node) continue;
    bool passes = !c.greedy || guess.token == drawn;
    if (scans) {
      const float p = ProbabilityOfGuess(evidence, c, child);
      passes = !Hopeless(evidence, p) && p > evidence.rule.Bar(expf(-scan.entropy));
    }
    if (passes) outcome.passing |= uint64_t{1} << child;
  }
  return outcome;
}

// Ends at the first of the deepest nodes that are reached. Asks outcome_of(node) only about those
// that are reached.
template <typename OutcomeOf>
OUTRIDER_HOST_DEVICE Verdict FollowLongestPath(const Evidence& evidence, const Case& c,
                                               const OutcomeOf& outcome_of) {
  Verdict verdict = {0, 0};
  int deepest = -1;
  uint64_t reached = 1;
  for (int node = 0; node < c.size; ++node) {
    if ((reached >> node & 1) == 0) continue;
    const Outcome outcome = outcome_of(node);
    reached |= outcome.passing;
    const int depth = evidence.nodes[c.first_row + node].depth;
    if (depth <= deepest) continue;
    deepest = depth;
    verdict = {node, outcome.next_token};
  }
  return verdict;
}

void DecideOnCpu(const Evidence& evidence, Verdict* verdicts);
// `scans` is a workspace with kSlices elements for each row.
void DecideOnCuda(Device& device, const Evidence& evidence, Scan* scans, Verdict* verdicts);

}  // namespace outrider::typical
