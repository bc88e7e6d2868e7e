#pragma once

#include <vector>

#include "outrider/context.h"
#include "outrider/proposer.h"

namespace outsiders {

// Turns logits into chains with no wait and no kernel of its own.
class GreedyChains {
 public:
  static size_t Bytes(const outrider::Limits& limits) {
    return limits.pass.requests * sizeof(outrider::TokenId);
  }

  explicit GreedyChains(const outrider::CreateContext& context)
      : device_(context.device),
        sampler_(context.sampler),
        tokens_(device_, context.limits.pass.requests) {}

  // Writes all of each chain but its tokens.
  void Begin(const outrider::ProposeBatch& batch, const outrider::ProposeOutput& out) {
    std::vector<outrider::Draft> drafts(batch.items.size());
    for (size_t i = 0; i < drafts.size(); ++i) {
      drafts[i].size = batch.items[i].depth + 1;
      for (int node = 1; node < drafts[i].size; ++node) {
        drafts[i].parent[node] = node - 1;
        drafts[i].confidence[node] = 1.0F / static_cast<float>(node + 1);
      }
    }
    device_.Upload(out.drafts, drafts.data(), drafts.size() * sizeof(outrider::Draft));
  }

  // Row i of `logits` gives the token at places[i], in device memory.
  void Draw(const outrider::Matrix& logits, std::span<outrider::TokenId* const> places) {
    const std::vector<outrider::SampleRow> greedy(places.size(), {{.temperature = 0}});
    sampler_.Sample(logits, greedy, tokens_.Data(), nullptr);
    for (size_t i = 0; i < places.size(); ++i) {
      device_.Copy(places[i], tokens_.Data() + i, sizeof(outrider::TokenId));
    }
  }

 private:
  outrider::Device& device_;
  outrider::Sampler& sampler_;
  outrider::DeviceArray<outrider::TokenId> tokens_;
};

}  // namespace outsiders
