#include <vector>

#include "guess.h"
#include "outrider/plugin.h"
#include "successor.pb.h"

namespace example {
namespace {

void GuessOnCpu(const Text& text, outrider::Draft& draft) {
  outrider::TokenId token = text.tokens[text.length - 1];
  for (int node = 1; node <= text.depth; ++node) {
    const int place = LastPlace(text, token, 0, 1);
    if (place < 0) return;
    SetNode(draft, node, token = text.tokens[place + 1]);
  }
}

class Successor final : public outrider::Proposer {
 public:
  using Options = SuccessorConfig;
  static constexpr const char* kMethod = "successor";

  // The memory plan must know of all that the constructor allocates.
  static outrider::ProposerNeeds Describe(const Options& /*options*/,
                                          const outrider::DescribeContext& context) {
#ifndef OUTRIDER_HAS_CUDA
    if (context.device_kind == outrider::DeviceKind::kCuda)
      throw outrider::Error("successor was built without CUDA");
#endif
    return {.memory = {.workspace_bytes = context.limits.pass.requests * sizeof(Text)}};
  }

  Successor(const Options& /*options*/, const outrider::CreateContext& context)
      : device_(context.device), texts_(device_, context.limits.pass.requests) {}

  void Propose(const outrider::ProposeBatch& batch, const outrider::ProposeOutput& out) override {
    std::vector<Text> texts;
    texts.reserve(batch.items.size());
    for (const outrider::ProposeItem& item : batch.items) {
      texts.push_back({item.device_tokens, static_cast<int>(item.tokens.size()), item.depth});
    }
    if (device_.Kind() == outrider::DeviceKind::kCpu) {
      for (size_t i = 0; i < texts.size(); ++i) GuessOnCpu(texts[i], out.drafts[i]);
      return;
    }
#ifdef OUTRIDER_HAS_CUDA
    texts_.Upload(texts);
    GuessOnCuda(device_, texts_.Data(), static_cast<int>(texts.size()), out.drafts);
#endif
  }

 private:
  outrider::Device& device_;
  outrider::DeviceArray<Text> texts_;
};

}  // namespace
}  // namespace example

OUTRIDER_PLUGIN(example::Successor)
