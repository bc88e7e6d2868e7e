#include "trimming.h"

#include <algorithm>
#include <functional>
#include <vector>

namespace outrider::adaptive {

void KeepWhatPays(const CostModel& costs, StepLoad load, double tokens_per_second,
                  double most_seconds, std::span<OfferedDraft> drafts) {
  struct Node {
    // The lowest chance so far in its draft, since only a prefix can be kept.
    float rank;
    float chance;
    OfferedDraft* draft;
  };
  std::vector<Node> nodes;
  for (OfferedDraft& draft : drafts) {
    load.AddNodes(draft.length, draft.keep - 1);
    float rank = 1;
    for (const float chance : draft.chances.subspan(draft.keep)) {
      nodes.push_back({rank = std::min(rank, chance), chance, &draft});
    }
  }
  std::ranges::stable_sort(nodes, std::greater(), &Node::rank);

  const double base_seconds = costs.Seconds(load);
  size_t best_count = 0;
  double best_gain = 0;
  double tokens = 0;
  for (size_t count = 1; count <= nodes.size(); ++count) {
    const Node& node = nodes[count - 1];
    tokens += node.chance;
    load.AddNodes(node.draft->length, 1);
    if (count < nodes.size() && costs.Bucket(load.rows + 1) == costs.Bucket(load.rows)) continue;
    const double seconds = costs.Seconds(load);
    const double gain = tokens - tokens_per_second * (seconds - base_seconds);
    if (gain > best_gain && seconds <= most_seconds) {
      best_gain = gain;
      best_count = count;
    }
  }
  for (const Node& node : std::span(nodes).first(best_count)) ++node.draft->keep;
}

}  // namespace outrider::adaptive
