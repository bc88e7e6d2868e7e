#include "tree.h"

#include <algorithm>

namespace outrider::suffix {
namespace {

constexpr float kLikely = 0.25F;

}  // namespace

int TreeGrower::Grow(const Evidence& evidence, const TreeLimits& limits, DraftBuilder& draft) {
  candidates_.clear();
  nodes_[DraftBuilder::kRoot] = {Ending(evidence.text)};
  Expand(evidence, DraftBuilder::kRoot, 1, limits.least);
  const int longest = guesser_.LongestMatch();
  const float most = std::isinf(limits.match_factor) ? INFINITY : limits.match_factor * longest;
  for (int next = 1; !candidates_.empty() && static_cast<float>(next) <= most; ++next) {
    std::ranges::pop_heap(candidates_);
    const auto [confidence, parent, token] = candidates_.back();
    candidates_.pop_back();
    if (next >= limits.hopeful_nodes && confidence < kLikely) break;
    if (!draft.Add(parent, token, confidence)) break;
    nodes_[next] = {nodes_[parent].ending.Then(token), nodes_[parent].depth + 1};
    if (nodes_[next].depth < draft.MaxDepth()) Expand(evidence, next, confidence, limits.least);
  }
  return longest;
}

void TreeGrower::Expand(const Evidence& evidence, int node, float confidence, float least) {
  const int position = static_cast<int>(evidence.text.size()) + nodes_[node].depth;
  for (const auto& [token, chance] : guesser_.Guess(evidence, nodes_[node].ending, position)) {
    if (confidence * chance < least) continue;
    candidates_.push_back({confidence * chance, node, token});
    std::ranges::push_heap(candidates_);
  }
}

}  // namespace outrider::suffix
