#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "outrider/host_proposer.h"
#include "outrider/noise.h"
#include "tests/support/engine_rig.h"

namespace outrider::test {

using Drafting = std::function<void(const Request&, std::span<const TokenId>, DraftBuilder&)>;

class FunctionProposer final : public HostProposer {
 public:
  FunctionProposer(Device& device, Drafting drafting)
      : HostProposer(device), drafting_(std::move(drafting)) {}

  using HostProposer::Propose;
  void Propose(const Request& request, std::span<const TokenId> history,
               DraftBuilder& draft) override {
    if (!request.trial) drafting_(request, history, draft);
  }

 private:
  Drafting drafting_;
};

inline EngineRig& WithDrafting(EngineRig& rig, const Drafting& drafting, int tree_nodes = 0) {
  return rig.WithProposer({.max_tree_nodes = tree_nodes}, [drafting](const CreateContext& context) {
    return std::make_unique<FunctionProposer>(context.device, drafting);
  });
}

// What a request has still to say, by the answers that it is known to give.
inline std::span<const TokenId> Future(const Answers& known, const Request& request,
                                       std::span<const TokenId> history) {
  return std::span(known.at(request.id).tokens).subspan(history.size() - request.prompt.size());
}

// Drafts the known answer with every token changed by `offset`: always right for 0, else never.
inline Drafting Shifted(const Answers& known, int offset, int vocabulary = 96) {
  return [&known, offset, vocabulary](const Request& request, auto history, DraftBuilder& draft) {
    for (const TokenId token : Future(known, request, history)) {
      if (!draft.Append((token + offset) % vocabulary, 0.5F)) break;
    }
  };
}

// Hides the next `right` tokens of the known answer in a random tree. Its wrong nodes come before
// and between them, and may hold the right token under a wrong parent.
inline Drafting HiddenPath(const Answers& known, int right, int vocabulary = 96) {
  return [&known, right, vocabulary](const Request& request, auto history, DraftBuilder& draft) {
    const std::span<const TokenId> future = Future(known, request, history);
    const uint64_t key = RandomBits(request.id, history.size());
    struct Node {
      int depth;
      bool on_path;
    };
    std::vector<Node> nodes = {{0, true}};
    int tip = 0;
    for (int i = 1; i < kMaxDraftNodes; ++i) {
      const bool extends = i % 4 == 3 && nodes[tip].depth < right;
      const int parent = extends ? tip : static_cast<int>(RandomBits(key, i) % nodes.size());
      const auto [depth, on_path] = nodes[parent];
      if (depth >= std::ssize(future)) continue;
      const int offset = extends || !on_path ? 0 : i;
      const auto node = draft.Add(parent, (future[depth] + offset) % vocabulary, 0.5F);
      if (!node) continue;
      nodes.push_back({depth + 1, extends});
      if (extends) tip = *node;
    }
  };
}

}  // namespace outrider::test
