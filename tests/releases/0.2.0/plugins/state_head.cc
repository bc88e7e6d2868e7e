#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "outrider/network.h"
#include "outrider/noise.h"
#include "outrider/operations.h"
#include "outrider/plugin.h"
#include "state_head.pb.h"

namespace example {
namespace {

namespace nn = outrider::nn;

// The head: a state and the token that it led to give the next state, and logits from that.
struct Ports {
  void Build(const outrider::DescribeContext& context, nn::Builder& net) {
    const outrider::ModelShape& target = context.target_source.Shape();
    state = net.Input(target.hidden);
    const nn::Value token = net.Embed({"", target.vocabulary, target.hidden});
    nn::Value stream = net.Apply(nn::Projection{"state_head.mix", target.hidden},
                                 net.Concatenate(std::array{token, state}));
    nn::Layer layer(net, "state_head.", stream);
    layer.Residual(nn::RmsNorm{"mlp_norm"}, nn::GatedMlp{"mlp", 2 * target.hidden});
    next_state = layer.Apply(nn::RmsNorm{"norm"}, stream);
    logits = net.Apply(nn::OutputHead{"", target.vocabulary}, next_state);
    pass = net.AddPass({{state}, {next_state, logits}, context.limits.pass.requests});
  }

  nn::Value state;
  nn::Value next_state;
  nn::Value logits;
  int pass = 0;
};

class StateHead final : public outrider::Proposer {
 public:
  using Options = StateHeadConfig;
  static constexpr const char* kMethod = "state_head";

  static bool Recognizes(outrider::ModelSource& draft, outrider::ModelSource& /*target*/) {
    return draft.OpenCheckpoint()->Has("state_head.mix.weight");
  }

  static outrider::ProposerNeeds Describe(const Options& options,
                                          const outrider::DescribeContext& context) {
    outrider::MemoryNeeds memory =
        context.models.Open(options.model())
            .NetworkNeeds([&](nn::Builder& net) { Ports().Build(context, net); }, context);
    memory.bytes_per_slot += outrider::DeviceMatrix::Bytes(context.activation_type, 1,
                                                           context.target_source.Shape().hidden) +
                             2 * sizeof(int32_t);
    return {.memory = memory, .taps = {outrider::kFinalStateTap}};
  }

  StateHead(const Options& options, const outrider::CreateContext& context)
      : device_(context.device),
        sampler_(context.sampler),
        network_(context.models.Open(options.model())
                     .LoadNetwork([&](nn::Builder& net) { ports_.Build(context, net); }, context)),
        states_(device_, context.activation_type, context.limits.pass.requests, ports_.state.width),
        slots_(device_, context.limits.pass.requests),
        tokens_(device_, context.limits.pass.requests) {}

  // A request's last row is always computed, even after a prefix hit.
  void Observe(const outrider::ObservedBatch& batch) override {
    for (const outrider::ObservedItem& item : batch.items) {
      device_.Ops().CopyRows(batch.taps[0].Rows(item.rows.back(), 1), nullptr,
                             states_.View().Rows(item.slot, 1));
    }
  }

  // Each pass reads the last one's tokens on the device, so nothing waits.
  void Propose(const outrider::ProposeBatch& batch, const outrider::ProposeOutput& out) override {
    const outrider::RaggedRows rows = Begin(batch.items, out.drafts);
    const int count = rows.Size();
    const outrider::Matrix state = network_->View(ports_.state, count);
    device_.Ops().CopyRows(states_.View(), slots_.Data(), state);
    const int depth = std::ranges::max(batch.items, {}, &outrider::ProposeItem::depth).depth;
    for (int node = 1; node <= depth; ++node) {
      if (node > 1)
        device_.Ops().CopyRows(network_->View(ports_.next_state, count), nullptr, state);
      network_->Run(ports_.pass, rows, tokens_.Data());
      Draw(batch.items, node, out.drafts);
    }
  }

 private:
  // Uploads the first pass's inputs, and all of each chain but its tokens.
  outrider::RaggedRows Begin(std::span<const outrider::ProposeItem> items,
                             outrider::Draft* drafts) {
    outrider::RaggedRows rows;
    std::vector<int32_t> slots;
    std::vector<outrider::TokenId> tokens;
    std::vector<outrider::Draft> chains;
    for (const outrider::ProposeItem& item : items) {
      rows.BeginGroup(item.pages, item.slot);
      rows.Add(outrider::CausalRow(static_cast<int>(item.tokens.size()) - 1));
      slots.push_back(item.slot);
      tokens.push_back(item.tokens.back());
      outrider::Draft& chain = chains.emplace_back(outrider::Draft{.size = item.depth + 1});
      for (int node = 1; node < chain.size; ++node) {
        chain.parent[node] = node - 1;
        chain.confidence[node] = 1.0F / static_cast<float>(node + 1);
      }
    }
    slots_.Upload(slots);
    tokens_.Upload(tokens);
    device_.Upload(drafts, chains.data(), chains.size() * sizeof(outrider::Draft));
    return rows;
  }

  // Under the noise that the target will draw with, a guess is right more often.
  void Draw(std::span<const outrider::ProposeItem> items, int node, outrider::Draft* drafts) {
    std::vector<outrider::SampleRow> draws;
    for (const outrider::ProposeItem& item : items) {
      const outrider::SamplingSettings& settings = item.request->sampling;
      const int position = static_cast<int>(item.tokens.size()) - 1 + node;
      draws.push_back({{.temperature = settings.temperature},
                       outrider::NoiseKey(settings.seed, position, outrider::NoiseUse::kTarget)});
    }
    sampler_.Sample(network_->View(ports_.logits, static_cast<int>(draws.size())), draws,
                    tokens_.Data(), nullptr);
    for (size_t i = 0; i < items.size(); ++i) {
      device_.Copy(&drafts[i].token[node], tokens_.Data() + i, sizeof(outrider::TokenId));
    }
  }

  outrider::Device& device_;
  outrider::Sampler& sampler_;
  Ports ports_;
  std::unique_ptr<nn::Network> network_;
  // The target's last final state, for each slot.
  outrider::DeviceMatrix states_;
  outrider::DeviceArray<int32_t> slots_;
  outrider::DeviceArray<outrider::TokenId> tokens_;
};

}  // namespace
}  // namespace example

OUTRIDER_PLUGIN(example::StateHead)
