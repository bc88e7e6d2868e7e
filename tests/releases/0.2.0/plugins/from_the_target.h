// Proposers in plain C++ that read what the target has computed.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "outrider/context.h"
#include "outrider/host_proposer.h"
#include "outsiders.pb.h"

namespace outsiders {

// Its guess is a token of the text, at a place that the last hidden state's first bytes choose.
class Neighbour final : public outrider::Proposer {
 public:
  using Options = NeighbourConfig;
  static constexpr const char* kMethod = "neighbour";

  static outrider::ProposerNeeds Describe(const Options& /*options*/,
                                          const outrider::DescribeContext& /*context*/) {
    return {.taps = {outrider::kFinalStateTap}};
  }

  Neighbour(const Options& options, const outrider::CreateContext& context)
      : reads_early_(options.reads_early()),
        device_(context.device),
        arriving_(context.limits.pass.requests),
        keys_(arriving_) {}

  void Begin(int slot, const outrider::Request& /*request*/) override { keys_[slot] = 0; }

  void Observe(const outrider::ObservedBatch& batch) override {
    for (const outrider::ObservedItem& item : batch.items) {
      device_.Download(&arriving_[item.slot], batch.taps[0].Rows(item.rows.back(), 1).data,
                       sizeof(uint32_t));
    }
    if (reads_early_) keys_ = arriving_;
  }

  void Downloaded() override {
    if (!reads_early_) keys_ = arriving_;
  }

  void Propose(const outrider::ProposeBatch& batch, const outrider::ProposeOutput& out) override {
    std::vector<outrider::Draft> drafts(batch.items.size());
    for (size_t i = 0; i < drafts.size(); ++i) {
      const outrider::ProposeItem& item = batch.items[i];
      outrider::DraftBuilder(drafts[i], item.depth, item.nodes)
          .Append(item.tokens[keys_[item.slot] % item.tokens.size()], 0.5F);
    }
    device_.Upload(out.drafts, drafts.data(), drafts.size() * sizeof(outrider::Draft));
  }

 private:
  bool reads_early_;
  outrider::Device& device_;
  std::vector<uint32_t> arriving_;
  std::vector<uint32_t> keys_;
};

class RunnerUp final : public outrider::HostProposer {
 public:
  using Options = RunnerUpConfig;
  static constexpr const char* kMethod = "runner_up";

  static outrider::ProposerNeeds Describe(const Options& /*options*/,
                                          const outrider::DescribeContext& /*context*/) {
    return {.top_tokens = 2};
  }

  RunnerUp(const Options& /*options*/, const outrider::CreateContext& context)
      : HostProposer(context.device),
        named_(
            context.counters->Add("runner_up_named", "Drafts of a token that a request named.")) {}

  void Begin(int /*slot*/, const outrider::Request& request) override { guesses_[request.id] = 0; }

  void Observe(const outrider::ObservedBatch& batch) override {
    for (const outrider::ObservedItem& item : batch.items) {
      if (!item.top_tokens.empty())
        guesses_[item.request->id] = item.top_tokens.back().top[1].token;
    }
  }

  using HostProposer::Propose;
  void Propose(const outrider::Request& request, std::span<const outrider::TokenId> /*history*/,
               outrider::DraftBuilder& draft) override {
    const auto named = request.plugin_options.find("runner_up.token");
    const bool is_named = named != request.plugin_options.end();
    draft.Append(is_named ? std::stoi(named->second) : guesses_.at(request.id), 0.5F);
    named_.Add(is_named ? 1 : 0);
  }

 private:
  outrider::Counter& named_;
  std::map<outrider::RequestId, outrider::TokenId> guesses_;
};

}  // namespace outsiders
