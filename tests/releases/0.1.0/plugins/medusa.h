#pragma once

#include <string>

#include "greedy_chains.h"
#include "outrider/error.h"
#include "outrider/operations.h"
#include "outsiders.pb.h"

namespace outsiders {

class Medusa final : public outrider::Proposer {
 public:
  using Options = MedusaConfig;
  static constexpr const char* kMethod = "medusa";

  static outrider::ProposerNeeds Describe(const Options& options,
                                          const outrider::DescribeContext& context) {
    if (options.heads() < 1) throw outrider::Error("medusa: heads must be at least 1");
    const outrider::ModelShape& shape = context.target_source.Shape();
    const size_t hidden = shape.hidden;
    // As float32, which no device exceeds.
    return {.memory = {.weight_bytes =
                           4 * hidden * (options.heads() * (hidden + 1 + shape.vocabulary) + 1),
                       .workspace_bytes = GreedyChains::Bytes(context.limits),
                       .bytes_per_slot = 4 * (5 * hidden + shape.vocabulary + 4)},
            .max_depth = options.heads(),
            .taps = {outrider::kFinalStateTap}};
  }

  Medusa(const Options& options, const outrider::CreateContext& context)
      : device_(context.device),
        ops_(device_.Ops()),
        chains_(context),
        hidden_(context.target.Shape().hidden),
        ones_(device_, hidden_) {
    const int slots = context.limits.pass.requests;
    const int vocabulary = context.target.Shape().vocabulary;
    const auto checkpoint = context.models.Open(options.model()).OpenCheckpoint();
    for (int head = 0; head < options.heads(); ++head) {
      const auto tensor = [&](const char* name, const std::vector<int64_t>& shape) {
        return std::vector{checkpoint->GetFloats(std::to_string(head) + name, shape)};
      };
      heads_.push_back(
          {ops_.LoadMatrix(tensor(".0.linear.weight", {hidden_, hidden_}), {slots}),
           ops_.LoadVector(tensor(".0.linear.bias", {hidden_})),
           ops_.LoadMatrix(tensor(".1.weight", {vocabulary, hidden_}), {slots, true})});
    }
    ones_.Upload(std::vector<float>(hidden_, 1));
    for (outrider::DeviceMatrix* matrix : {&by_slot_, &by_item_, &sum_}) {
      *matrix = {device_, context.activation_type, slots, hidden_};
    }
    gate_and_ones_ = {device_, context.activation_type, slots, 2 * hidden_};
    logits_ = {device_, outrider::DType::kFloat32, slots, vocabulary};
  }

  // A request's last row is always computed, even after a prefix hit.
  void Observe(const outrider::ObservedBatch& batch) override {
    for (const outrider::ObservedItem& item : batch.items) {
      ops_.CopyRows(batch.taps[0].Rows(item.rows.back(), 1), nullptr,
                    by_slot_.View().Rows(item.slot, 1));
    }
  }

  void Propose(const outrider::ProposeBatch& batch, const outrider::ProposeOutput& out) override {
    const int count = static_cast<int>(batch.items.size());
    for (int i = 0; i < count; ++i) {
      ops_.CopyRows(by_slot_.View().Rows(batch.items[i].slot, 1), nullptr,
                    by_item_.View().Rows(i, 1));
    }
    chains_.Begin(batch, out);
    std::vector<outrider::TokenId*> places(count);
    for (size_t head = 0; head < heads_.size(); ++head) {
      Run(heads_[head], count);
      for (int i = 0; i < count; ++i) places[i] = &out.drafts[i].token[head + 1];
      chains_.Draw(logits_.FirstRows(count), places);
    }
  }

 private:
  struct Head {
    std::unique_ptr<outrider::Linear> inner;
    outrider::DeviceArray<float> bias;
    std::unique_ptr<outrider::Linear> output;
  };

  // logits = output(x + silu(inner(x) + bias)). The norm is there only for its sum.
  void Run(const Head& head, int count) {
    const outrider::Matrix state = by_item_.FirstRows(count);
    const outrider::Matrix both = gate_and_ones_.FirstRows(count);
    const outrider::Matrix sum = sum_.FirstRows(count);
    device_.Clear(both.data, outrider::DeviceMatrix::Bytes(both.type, count, both.columns));
    head.inner->Apply(state, both.Columns(0, hidden_));
    ops_.AddBias(both.Columns(0, hidden_), head.bias.Data());
    ops_.AddBias(both.Columns(hidden_, hidden_), ones_.Data());
    ops_.GatedSilu(both, sum);
    ops_.RmsNorm({sum, state, ones_.Data(), 1, both.Columns(0, hidden_)});
    head.output->Apply(sum, logits_.FirstRows(count));
  }

  outrider::Device& device_;
  outrider::Operations& ops_;
  GreedyChains chains_;
  int hidden_;
  outrider::DeviceArray<float> ones_;
  std::vector<Head> heads_;
  outrider::DeviceMatrix by_slot_, by_item_, gate_and_ones_, sum_, logits_;
};

}  // namespace outsiders
