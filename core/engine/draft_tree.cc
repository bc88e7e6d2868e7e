#include "core/engine/draft_tree.h"

#include <algorithm>

namespace outrider {

PathMasks MakePathMasks(const Draft& draft) {
  PathMasks masks = {1};
  for (int node = 1; node < draft.size; ++node) {
    masks[node] = masks[draft.parent[node]] | uint64_t{1} << node;
  }
  return masks;
}

int DepthOf(const Draft& draft) {
  std::array<uint8_t, kMaxDraftNodes> depths = {0};
  for (int node = 1; node < draft.size; ++node) depths[node] = depths[draft.parent[node]] + 1;
  return *std::max_element(depths.begin(), depths.begin() + draft.size);
}

bool IsChain(const Draft& draft) {
  for (int node = 1; node < draft.size; ++node) {
    if (draft.parent[node] != node - 1) return false;
  }
  return true;
}

bool SameGuesses(const Draft& a, const Draft& b) {
  const auto same = [&](const auto* left, const auto* right) {
    return a.size < 2 || std::equal(left + 1, left + a.size, right + 1);
  };
  return a.size == b.size && same(a.token, b.token) && same(a.parent, b.parent) &&
         same(a.confidence, b.confidence);
}

bool RepairDraft(Draft& draft, TokenId root, const DraftBounds& bounds) {
  const int offered = draft.size;
  draft.token[0] = root;
  draft.parent[0] = -1;
  draft.confidence[0] = 1;

  std::array<int, kMaxDraftNodes> depths = {0};
  int node = 1;
  for (; node < std::min(offered, bounds.nodes); ++node) {
    const int parent = draft.parent[node];
    const TokenId token = draft.token[node];
    if (parent < 0 || parent >= node || depths[parent] >= bounds.depth) break;
    if (token < 0 || token >= bounds.vocabulary) break;
    depths[node] = depths[parent] + 1;
    const float confidence = draft.confidence[node];
    draft.confidence[node] = confidence > 0 ? std::min(confidence, draft.confidence[node - 1]) : 0;
  }
  draft.size = node;
  return offered == 0 || offered == node;
}

}  // namespace outrider
