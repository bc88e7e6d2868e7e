#include "core/forced_draft.h"

#include <algorithm>

namespace outrider {
namespace {

// Any token will do for the last, which often runs on into text that is not forced.
bool Covers(const Draft& draft, std::span<const TokenId> forced) {
  int tip = 0;
  size_t depth = 0;
  for (int node = 1; node < draft.size; ++node) {
    if (draft.parent[node] != tip) continue;
    if (depth + 1 == forced.size()) return true;
    if (draft.token[node] != forced[depth]) continue;
    tip = node;
    ++depth;
  }
  return false;
}

}  // namespace

int ForcedDepth(const Sequence& sequence, int max_depth) {
  if (sequence.forced.empty() || !sequence.Decoding()) return 0;
  return std::min({static_cast<int>(sequence.forced.size()), max_depth, sequence.DraftRoom()});
}

void UseForcedDraft(Task& task, int max_depth) {
  const int depth = ForcedDepth(*task.sequence, std::min(max_depth, task.assignment.nodes - 1));
  if (depth == 0) return;
  // The choice below looks at drawn tokens, which would bias the classic test.
  task.probabilities = {};
  const std::span forced = std::span(task.sequence->forced).first(depth);
  if (Covers(task.draft, forced)) return;

  task.draft.size = depth + 1;
  for (int node = 1; node <= depth; ++node) {
    task.draft.token[node] = forced[node - 1];
    task.draft.parent[node] = node - 1;
  }
  std::fill_n(task.draft.confidence, task.draft.size, 1);
  task.report.proposer = -1;
  task.report.proposed = task.report.verified = depth;
  task.report.forced = true;
}

}  // namespace outrider
