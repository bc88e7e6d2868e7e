#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "guesser.h"
#include "outrider/host_proposer.h"

namespace outrider::suffix {

struct TreeLimits {
  // Of a node's confidence.
  float least = 0;
  // Past so many nodes, only likely ones are added.
  int hopeful_nodes = kMaxDraftNodes;
  // Tokens for each one of the longest match.
  float match_factor = INFINITY;
};

// Grows drafts best first, so that any prefix of one is the likeliest tree of that size.
class TreeGrower {
 public:
  // Returns the length of the text's longest match.
  int Grow(const Evidence& evidence, const TreeLimits& limits, DraftBuilder& draft);

 private:
  struct Candidate {
    float confidence;
    int parent;
    TokenId token;

    auto operator<=>(const Candidate&) const = default;
  };
  struct Node {
    Ending ending;
    int depth = 0;
  };

  void Expand(const Evidence& evidence, int node, float confidence, float least);

  Guesser guesser_;
  std::array<Node, kMaxDraftNodes> nodes_;
  // A heap.
  std::vector<Candidate> candidates_;
};

}  // namespace outrider::suffix
