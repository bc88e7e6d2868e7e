#pragma once

#include "greedy_chains.h"
#include "outsiders.pb.h"

namespace outsiders {

class Block final : public outrider::Proposer {
 public:
  using Options = BlockConfig;
  static constexpr const char* kMethod = "block";

  static outrider::ProposerNeeds Describe(const Options& options,
                                          const outrider::DescribeContext& context) {
    outrider::MemoryNeeds memory =
        context.models.Open(options.model()).Needs(Sizes(context.limits, 0));
    memory.workspace_bytes += GreedyChains::Bytes(context.limits);
    return {.memory = memory, .catches_up = true};
  }

  Block(const Options& options, const outrider::CreateContext& context)
      : model_(context.models.Open(options.model())
                   .Load(context.device, Sizes(context.limits, context.page_count))),
        chains_(context),
        mask_token_(options.mask_token()),
        slots_(context.limits.pass.requests) {}

  // The placeholders' KV lies past the text, where the next catching up overwrites it.
  void Propose(const outrider::ProposeBatch& batch, const outrider::ProposeOutput& out) override {
    outrider::ForwardBatch pass;
    std::vector<outrider::TokenId*> places;
    for (size_t i = 0; i < batch.items.size(); ++i) {
      const outrider::ProposeItem& item = batch.items[i];
      const int known = item.caught_up + item.catch_up;
      pass.layout.BeginGroup(item.pages);
      for (int position = item.caught_up; position < known + std::max(item.depth - 1, 0);
           ++position) {
        if (item.depth > 0 && position >= known - 1) {
          pass.logit_rows.push_back(pass.layout.Size());
          places.push_back(&out.drafts[i].token[position - known + 2]);
        }
        pass.layout.Add(outrider::CausalRow(position));
        pass.tokens.push_back(position < known ? item.tokens[position] : mask_token_);
      }
    }
    const outrider::Matrix logits = model_->Forward(pass).logits;
    chains_.Begin(batch, out);
    for (int first = 0; first < std::ssize(places); first += slots_) {
      const int count = std::min(slots_, static_cast<int>(places.size()) - first);
      chains_.Draw(logits.Rows(first, count), std::span(places).subspan(first, count));
    }
  }

 private:
  static outrider::ModelOptions Sizes(const outrider::Limits& limits, int page_count) {
    outrider::ModelOptions options = {limits.pass, page_count};
    options.limits.logit_rows = limits.pass.requests * limits.draft_depth;
    options.limits.rows += options.limits.logit_rows;
    return options;
  }

  std::unique_ptr<outrider::Model> model_;
  GreedyChains chains_;
  outrider::TokenId mask_token_;
  int slots_;
};

}  // namespace outsiders
