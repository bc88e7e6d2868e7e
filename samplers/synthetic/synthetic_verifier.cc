#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "acceptance_rates.h"
#include "outrider/noise.h"
#include "outrider/plugin.h"
#include "synthetic.pb.h"

namespace outrider::synthetic {
namespace {

class SyntheticVerifier final : public Verifier {
 public:
  using Options = SyntheticConfig;

  static MemoryNeeds Describe(const Options& options, const DescribeContext& context) {
    // Refuses bad options before any weights are loaded.
    const AcceptanceRates rates(options, context.limits.draft_depth);
    if (options.repeat_period() < 0) throw Error("synthetic: repeat_period cannot be negative");
    if (!(std::abs(options.confidence_bias()) <= 10 && options.confidence_noise() >= 0 &&
          options.confidence_noise() <= 3)) {
      throw Error(
          "synthetic: confidence_bias must be from -10 to 10, and confidence_noise from 0 to 3");
    }
    return {.workspace_bytes = context.limits.pass.logit_rows * sizeof(TokenId)};
  }

  SyntheticVerifier(const Options& options, const CreateContext& context)
      : device_(context.device),
        sampler_(context.sampler),
        rates_(options, context.limits.draft_depth),
        repeat_period_(options.repeat_period()),
        bias_(options.confidence_bias()),
        noise_scale_(options.confidence_noise() * std::numbers::sqrt3_v<float> /
                     std::numbers::pi_v<float>),
        drawn_(device_, context.limits.pass.logit_rows) {}

  VerifierTraits Traits() const override {
    return {
        .exact = false,
        .caveat = "ACCEPTANCE IS IMPOSED AND THE TEXT IS MEANINGLESS. Use it for benchmarks only"};
  }

  // The proposer's own confidences know nothing of the imposed rates. A tree keeps its own.
  void Reassess(const Request& request, const Draft& draft,
                std::span<float> confidence) const override {
    if (FirstChildren(draft).size() != confidence.size()) return;
    const std::vector<float> rates = rates_.Of(request);
    confidence[0] = 1;
    for (size_t node = 1; node < confidence.size(); ++node) {
      const float chance = rates[node - 1] > 0 ? rates[node] / rates[node - 1] : 0;
      const float uniform =
          UniformFromBits(RandomBits(RandomBits(request.id, draft.token[0]), node));
      const float odds = std::exp(bias_) * std::pow(uniform / (1 - uniform), noise_scale_);
      confidence[node] = confidence[node - 1] * chance * odds / (chance * odds + (1 - chance));
    }
  }

  void Verify(const VerifyBatch& batch, Verdict* out) override {
    // The draws are not used, but a step must cost what it does with an exact verifier.
    sampler_.Sample(batch.logits, batch.sampling, drawn_.Data(), nullptr);
    std::vector<Verdict> verdicts;
    verdicts.reserve(batch.items.size());
    for (const VerifyItem& item : batch.items)
      verdicts.push_back(Impose(item, batch.logits.columns));
    device_.Upload(out, verdicts.data(), verdicts.size() * sizeof(Verdict));
  }

 private:
  // The likeliest path, from the root on.
  static std::vector<int> FirstChildren(const Draft& draft) {
    std::vector<int> path = {0};
    for (int node = 1; node < draft.size; ++node) {
      if (draft.parent[node] == path.back()) path.push_back(node);
    }
    return path;
  }

  Verdict Impose(const VerifyItem& item, int vocabulary) const {
    const Request& request = *item.request;
    const std::vector<float> rates = rates_.Of(request);
    const std::vector<int> path = FirstChildren(*item.draft);
    const int length = static_cast<int>(item.tokens.size());
    int depth = 0;
    // By position, so that a seed makes the same tokens hard to guess at any draft length.
    const auto bits = [&](uint64_t counter) {
      return RandomBits(NoiseKey(request.sampling.seed, length + depth, NoiseUse::kAcceptanceTest),
                        counter);
    };
    while (depth + 1 < std::ssize(path) &&
           UniformFromBits(bits(0)) * rates[depth] < rates[depth + 1]) {
      ++depth;
    }

    const int source = length + depth - repeat_period_;
    auto next = static_cast<TokenId>(bits(1) % vocabulary);
    if (repeat_period_ > 0 && source >= 0) {
      next = source < length ? item.tokens[source] : item.draft->token[path[source - length + 1]];
    }
    return {path[depth], next};
  }

  Device& device_;
  Sampler& sampler_;
  AcceptanceRates rates_;
  int repeat_period_;
  float bias_;
  float noise_scale_;
  DeviceArray<TokenId> drawn_;
};

}  // namespace
}  // namespace outrider::synthetic

OUTRIDER_PLUGIN(outrider::synthetic::SyntheticVerifier)
