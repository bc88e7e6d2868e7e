// Describes a head that drafts a token with each pass, from a feature and the token before. EAGLE's
// and multi-token heads are such, and differ only in their networks.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "outrider/draft.h"
#include "outrider/model_source.h"
#include "outrider/network.h"
#include "ranking.h"

namespace outrider::heads {

inline constexpr int kMostTaps = 8;

// Where a head's network meets its proposer.
struct Ports {
  // The target's states, side by side.
  nn::Value taps;
  // What stands for the text before a row's token: made from the taps, or the head's own output.
  nn::Value feature;
  nn::Value next_feature;
  nn::Value logits;
};

struct DraftOptions {
  // From a plugin's fields `tree` and `max_model_len`. Throws Error for one that is out of range.
  template <typename Options>
  static DraftOptions Of(std::string_view plugin, const Options& options) {
    DraftOptions read;
    if (const auto& tree = options.tree(); options.has_tree()) {
      read.tree_nodes =
          InRange(plugin, "tree.nodes", tree.has_nodes() ? tree.nodes() : 32, 2, kMaxDraftNodes);
      read.width =
          InRange(plugin, "tree.width", tree.has_width() ? tree.width() : 8, 1, kMostWidth);
    }
    if (options.has_max_model_len())
      read.max_model_len = InRange(plugin, "max_model_len", options.max_model_len(), 1, INT32_MAX);
    return read;
  }

  // 0 for chains.
  int tree_nodes = 0;
  int width = 1;
  // 0 for no limit.
  int max_model_len = 0;

 private:
  static int InRange(std::string_view plugin, std::string_view field, int value, int least,
                     int most);
};

struct HeadDesign {
  // Has its tensors.
  ModelSource& source;
  DraftOptions options;
  // Applies its blocks, and adds no pass. It must do the same at each call.
  std::function<Ports(nn::Builder&)> build;
  // As in ProposerNeeds. At most kMostTaps.
  std::vector<int> taps;
  // For each column of the logits, as ReadTargetIds gives them.
  std::vector<TokenId> target_ids;
  // Whether its attention is all nn::TargetAttention. Every guess then has the newest token's
  // position, and sees the text before that.
  bool reads_target_kv = false;
};

}  // namespace outrider::heads
