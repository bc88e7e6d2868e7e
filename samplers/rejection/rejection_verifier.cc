#include <vector>

#include "acceptance.h"
#include "outrider/plugin.h"
#include "rejection.pb.h"

namespace outrider::rejection {
namespace {

class RejectionVerifier final : public Verifier {
 public:
  using Options = RejectionConfig;

  static MemoryNeeds Describe(const Options& /*options*/, const DescribeContext& context) {
    constexpr size_t kRowBytes = sizeof(Node) + sizeof(TokenId) + sizeof(RowOdds);
    return {.workspace_bytes = context.limits.pass.logit_rows * kRowBytes,
            .bytes_per_slot = sizeof(Case)};
  }

  RejectionVerifier(const Options& /*options*/, const CreateContext& context)
      : device_(context.device),
        sampler_(context.sampler),
        cases_(device_, context.limits.pass.requests),
        nodes_(device_, context.limits.pass.logit_rows),
        drawn_(device_, nodes_.Size()),
        odds_(device_, nodes_.Size()) {}

  VerifierTraits Traits() const override { return {.exact = true}; }

  void Verify(const VerifyBatch& batch, Verdict* out) override {
    std::vector<Case> cases;
    std::vector<Node> nodes(batch.logits.rows);
    bool any_classic = false;
    for (const VerifyItem& item : batch.items) {
      const Draft& draft = *item.draft;
      cases.push_back({item.first_row, draft.size, static_cast<int32_t>(item.tokens.size()),
                       item.request->sampling.seed, item.probabilities});
      for (int node = 0; node < draft.size; ++node) {
        nodes[item.first_row + node] = {draft.token[node], draft.parent[node]};
      }
      any_classic |= item.probabilities.data != nullptr;
    }
    cases_.Upload(cases);
    if (nodes.size() > cases.size()) nodes_.Upload(nodes);  // Roots are never read.
    sampler_.Sample(batch.logits, batch.sampling, drawn_.Data(),
                    any_classic ? odds_.Data() : nullptr);

    const Evidence evidence = {cases_.Data(), static_cast<int32_t>(cases.size()),
                               nodes_.Data(), drawn_.Data(),
                               odds_.Data(),  batch.logits};
#ifdef OUTRIDER_HAS_CUDA
    if (device_.Kind() == DeviceKind::kCuda) {
      DecideOnCuda(device_, evidence, out);
      return;
    }
#endif
    DecideOnCpu(evidence, out);
  }

 private:
  Device& device_;
  Sampler& sampler_;
  DeviceArray<Case> cases_;
  DeviceArray<Node> nodes_;
  DeviceArray<TokenId> drawn_;
  DeviceArray<RowOdds> odds_;
};

}  // namespace
}  // namespace outrider::rejection

OUTRIDER_PLUGIN(outrider::rejection::RejectionVerifier)
