#include "outrider/host_proposer.h"

#include <algorithm>

#include "outrider/error.h"

namespace outrider {

DraftBuilder::DraftBuilder(Draft& draft, int max_depth, int max_nodes)
    : draft_(draft), max_depth_(max_depth), max_nodes_(std::min(max_nodes, kMaxDraftNodes)) {
  draft_.size = 1;
}

std::optional<int> DraftBuilder::Add(int parent, TokenId token, float confidence) {
  const int node = draft_.size;
  if (node >= max_nodes_ || parent < 0 || parent >= node || depths_[parent] >= max_depth_) {
    return std::nullopt;
  }
  draft_.token[node] = token;
  draft_.parent[node] = parent;
  draft_.confidence[node] = confidence;
  depths_[node] = depths_[parent] + 1;
  ++draft_.size;
  return node;
}

bool DraftBuilder::Append(TokenId token, float confidence) {
  return Add(draft_.size - 1, token, confidence).has_value();
}

void HostProposer::Propose(const ProposeBatch& batch, const ProposeOutput& out) {
  drafts_.resize(batch.items.size());
  for (size_t i = 0; i < batch.items.size(); ++i) {
    const ProposeItem& item = batch.items[i];
    DraftBuilder builder(drafts_[i], item.depth, item.nodes);
    try {
      if (item.depth > 0) Propose(*item.request, item.tokens, builder);
    } catch (const DeviceError&) {
      throw;
    } catch (...) {
      out.failures[i] = std::current_exception();
    }
  }
  device_.Upload(out.drafts, drafts_.data(), drafts_.size() * sizeof(Draft));
}

}  // namespace outrider
