#include "core/engine/free_draft.h"

#include <algorithm>

#include "core/engine/thread_time.h"

namespace outrider {
namespace {

// The device waits meanwhile.
constexpr std::chrono::microseconds kForcedTextTime{500};

// With `any_last`, any token will do for the last.
bool Covers(const Draft& draft, std::span<const TokenId> tokens, bool any_last) {
  int tip = 0;
  size_t depth = 0;
  for (int node = 1; node < draft.size; ++node) {
    if (draft.parent[node] != tip) continue;
    const bool is_last = depth + 1 == tokens.size();
    if (draft.token[node] != tokens[depth] && !(is_last && any_last)) continue;
    if (is_last) return true;
    tip = node;
    ++depth;
  }
  return false;
}

std::span<const TokenId> AllowedPart(std::span<const TokenId> tokens, ConstraintMatcher& matcher) {
  size_t count = 0;
  while (count < tokens.size() && matcher.Accept(tokens[count])) ++count;
  for (size_t i = 0; i < count; ++i) matcher.Undo();
  return tokens.first(count);
}

}  // namespace

void FindFreeDraft(Sequence& sequence, int max_depth) {
  sequence.free_draft.clear();
  if (sequence.DraftRoom() == 0) return;
  if (sequence.grammar) {
    TimeSlice slice(kForcedTextTime);
    sequence.free_draft = sequence.grammar->Matcher().Forced([&] { return slice.IsOver(); });
    sequence.free_source = DraftSource::kGrammar;
  }
  if (!sequence.follower) return;
  std::span expected = sequence.follower->Expected();
  expected = expected.first(std::min<size_t>(expected.size(), max_depth));
  if (sequence.grammar) expected = AllowedPart(expected, sequence.grammar->Matcher());
  if (expected.size() <= sequence.free_draft.size()) return;
  sequence.free_draft.assign(expected.begin(), expected.end());
  sequence.free_source = DraftSource::kPrediction;
}

int FreeDepth(const Sequence& sequence, int max_depth) {
  if (sequence.free_draft.empty() || !sequence.Decoding()) return 0;
  return std::min({static_cast<int>(sequence.free_draft.size()), max_depth, sequence.DraftRoom()});
}

void UseFreeDraft(Task& task, int max_depth) {
  const int depth = FreeDepth(*task.sequence, std::min(max_depth, task.assignment.nodes - 1));
  if (depth == 0) return;
  const bool predicted = task.sequence->free_source == DraftSource::kPrediction;
  if (predicted && !task.sequence->follower->IsSure() && task.draft.size > 1) return;
  if (predicted) task.predicted = depth;
  // The choice below looks at drawn tokens, which would bias the classic test.
  task.probabilities = {};
  const std::span tokens = std::span(task.sequence->free_draft).first(depth);
  // A grammar's last token often runs on into text that it does not force.
  if (Covers(task.draft, tokens, /*any_last=*/!predicted)) return;

  task.draft.size = depth + 1;
  for (int node = 1; node <= depth; ++node) {
    task.draft.token[node] = tokens[node - 1];
    task.draft.parent[node] = node - 1;
  }
  std::fill_n(task.draft.confidence, task.draft.size, 1);
  task.report.proposer = -1;
  task.report.proposed = task.report.verified = depth;
  task.report.source = task.sequence->free_source;
}

}  // namespace outrider
