#pragma once

#include <optional>
#include <span>
#include <vector>

#include "outrider/device.h"
#include "outrider/draft.h"
#include "outrider/proposer.h"

namespace outrider {

// Collects a draft on the host, and refuses what does not fit.
class DraftBuilder {
 public:
  static constexpr int kRoot = 0;

  // Writes to `draft`, which must outlive it.
  DraftBuilder(Draft& draft, int max_depth, int max_nodes);

  int MaxDepth() const { return max_depth_; }

  // Adds a child and returns its node, or nothing if the draft is full or would be too deep. Add
  // the likelier nodes first. `confidence` is the chance that the whole path is accepted.
  std::optional<int> Add(int parent, TokenId token, float confidence);
  // Adds a child of the last node, to build a chain. Returns whether it fitted.
  bool Append(TokenId token, float confidence);

 private:
  Draft& draft_;
  int max_depth_;
  int max_nodes_;
  int depths_[kMaxDraftNodes] = {};
};

// A proposer in plain C++, which sees one request at a time and works on every device.
class HostProposer : public Proposer {
 public:
  explicit HostProposer(Device& device) : device_(device) {}

  // `history` is the prompt and the answer so far. Add nothing to decline. An exception costs this
  // request its draft.
  virtual void Propose(const Request& request, std::span<const TokenId> history,
                       DraftBuilder& draft) = 0;

  void Propose(const ProposeBatch& batch, const ProposeOutput& out) final;

 private:
  Device& device_;
  std::vector<Draft> drafts_;
};

}  // namespace outrider
