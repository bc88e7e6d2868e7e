#pragma once

#include <google/protobuf/empty.pb.h>

#include "core/loader/plugin_registry.h"
#include "outrider/host_proposer.h"

namespace outrider::benchmark {

// Always fills the draft, at no cost, so that a step's time is that of verifying.
class FullDrafts final : public HostProposer {
 public:
  using Options = google::protobuf::Empty;

  static void AddTo(PluginRegistry& plugins) {
    plugins.Add(MakeFactory<FullDrafts>(), "outrider-benchmark");
  }

  FullDrafts(const Options& /*options*/, const CreateContext& context)
      : HostProposer(context.device) {}

  using HostProposer::Propose;
  void Propose(const Request& /*request*/, std::span<const TokenId> /*history*/,
               DraftBuilder& draft) override {
    for (TokenId token = 0; draft.Append(token, 1); ++token) {
    }
  }
};

}  // namespace outrider::benchmark
