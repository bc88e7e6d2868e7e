#include <algorithm>
#include <cfloat>
#include <cmath>
#include <string>
#include <vector>

#include "outrider/error.h"
#include "outrider/plugin.h"
#include "typical.pb.h"
#include "typicality.h"

namespace outrider::typical {
namespace {

constexpr double kDefaultThreshold = 0.09;
constexpr double kDefaultAlpha = 0.3;

float Checked(const std::string& name, double value) {
  if (!std::isfinite(value) || value < 0) {
    throw Error("typical: " + name + " must be a finite number, and not negative");
  }
  return static_cast<float>(std::min<double>(value, FLT_MAX));
}

Rule RuleOf(const TypicalConfig& options) {
  const double threshold =
      options.has_posterior_threshold() ? options.posterior_threshold() : kDefaultThreshold;
  const double alpha = options.has_posterior_alpha() ? options.posterior_alpha() : kDefaultAlpha;
  return {Checked("posterior_threshold", threshold), Checked("posterior_alpha", alpha)};
}

class TypicalVerifier final : public Verifier {
 public:
  using Options = TypicalConfig;

  static MemoryNeeds Describe(const Options& options, const DescribeContext& context) {
    RuleOf(options);  // Refuses bad options before any weights are loaded.
    const size_t rows = context.limits.pass.logit_rows;
    return {.workspace_bytes =
                rows * (sizeof(Node) + sizeof(TokenId) + sizeof(RowOdds) + kSlices * sizeof(Scan)),
            .bytes_per_slot = sizeof(Case)};
  }

  TypicalVerifier(const Options& options, const CreateContext& context)
      : rule_(RuleOf(options)),
        device_(context.device),
        sampler_(context.sampler),
        nodes_(device_, context.limits.pass.logit_rows),
        scans_(device_, nodes_.Size() * kSlices),
        drawn_(device_, nodes_.Size()),
        odds_(device_, nodes_.Size()),
        cases_(device_, context.limits.pass.requests) {}

  VerifierTraits Traits() const override {
    return {.exact = false,
            .caveat =
                "above temperature 0 it keeps any plausible drafted token, so answers do not "
                "follow the model's distribution, and a seed may not repeat them. Greedy answers "
                "do not change"};
  }

  void Verify(const VerifyBatch& batch, Verdict* out) override {
    const bool tests_guesses = std::ranges::any_of(batch.items, [](const VerifyItem& item) {
      return item.draft->size > 1 && !item.request->sampling.Greedy();
    });
    RowOdds* odds = tests_guesses ? odds_.Data() : nullptr;
    UploadDrafts(batch);
    sampler_.Sample(batch.logits, batch.sampling, drawn_.Data(), odds);

    const Evidence evidence = {.rule = rule_,
                               .cases = cases_.Data(),
                               .count = static_cast<int32_t>(batch.items.size()),
                               .nodes = nodes_.Data(),
                               .drawn = drawn_.Data(),
                               .odds = odds,
                               .processed = batch.logits};
#ifdef OUTRIDER_HAS_CUDA
    if (device_.Kind() == DeviceKind::kCuda) {
      DecideOnCuda(device_, evidence, scans_.Data(), out);
      return;
    }
#endif
    DecideOnCpu(evidence, out);
  }

 private:
  void UploadDrafts(const VerifyBatch& batch) {
    std::vector<Case> cases;
    std::vector<Node> nodes(batch.logits.rows);
    for (const VerifyItem& item : batch.items) {
      const Draft& draft = *item.draft;
      const auto index = static_cast<int32_t>(cases.size());
      cases.push_back({item.first_row, draft.size, item.request->sampling.Greedy()});
      Node* tree = &nodes[item.first_row];
      tree[0].case_index = index;
      for (int node = 1; node < draft.size; ++node) {
        const Node& parent = tree[draft.parent[node]];
        tree[node] = {draft.token[node], draft.parent[node], parent.depth + 1, index,
                      parent.path | uint64_t{1} << node};
      }
    }
    cases_.Upload(cases);
    nodes_.Upload(nodes);
  }

  Rule rule_;
  Device& device_;
  Sampler& sampler_;
  DeviceArray<Node> nodes_;
  DeviceArray<Scan> scans_;
  DeviceArray<TokenId> drawn_;
  DeviceArray<RowOdds> odds_;
  DeviceArray<Case> cases_;
};

}  // namespace
}  // namespace outrider::typical

OUTRIDER_PLUGIN(outrider::typical::TypicalVerifier)
