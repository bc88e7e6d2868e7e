// Gathers the tokens that successive draft passes drew into one chain for each request.
#pragma once

#include <cmath>
#include <cstdint>

#include "outrider/device.h"
#include "outrider/draft.h"
#include "outrider/sampler.h"

namespace outrider::draft_model {

struct Chain {
  // Which of the batch's drafts it fills.
  int32_t item;
  int32_t depth;
  // Drawn for the classic test, so a node's confidence may not depend on its own token.
  bool independent;
};

// Device memory. Pass p's result for chain i is at p * stride + i.
struct Draws {
  const Chain* chains;
  int32_t count;
  int32_t stride;
  const TokenId* tokens;
  const RowOdds* odds;
};

OUTRIDER_HOST_DEVICE inline void WriteChain(const Draws& draws, int index, Draft* drafts) {
  const Chain chain = draws.chains[index];
  Draft& draft = drafts[chain.item];
  float confidence = 1;
  int node = 1;
  for (; node <= chain.depth; ++node) {
    const int draw = (node - 1) * draws.stride + index;
    const RowOdds odds = draws.odds[draw];
    // Logits that overflowed give no distribution to draw from.
    if (!(odds.top > 0 && odds.log_total < INFINITY)) break;
    confidence *= chain.independent ? odds.top : odds.drawn;
    draft.token[node] = draws.tokens[draw];
    draft.parent[node] = node - 1;
    draft.confidence[node] = confidence;
  }
  draft.size = node;
}

void WriteChainsOnCpu(const Draws& draws, Draft* drafts);
void WriteChainsOnCuda(Device& device, const Draws& draws, Draft* drafts);

}  // namespace outrider::draft_model
