#include "core/engine/draft_scorer.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "outrider/noise.h"

namespace outrider {
namespace {

using Kind = TokenScore::Kind;

// What a real draft made of one token.
struct Guess {
  Kind kind = Kind::kUnknown;
  int proposer = -1;
  DraftExtent full;
};

// Moves on to the child of the tip that has `token`, among the nodes from `first_node` on.
Kind Follow(FullDraft::Tail& tail, TokenId token, int first_node) {
  for (int node = first_node; node < std::ssize(tail.token); ++node) {
    if (tail.parent[node] != tail.tip || tail.token[node] != token) continue;
    tail.tip = node;
    --tail.depth_left;
    return Kind::kRight;
  }
  tail.depth_left = 0;
  return Kind::kWrong;
}

// For the token that the target chose after the last accepted node.
Kind JudgeByAnswer(const Task& task, TokenId token, FullDraft::Tail& tail) {
  const RequestReport& report = task.report;
  if (report.verified == report.proposed) return Kind::kWrong;
  tail.token.assign(task.draft.token, task.draft.token + report.proposed + 1);
  tail.parent.assign(task.draft.parent, task.draft.parent + report.proposed + 1);
  tail.tip = report.last_node;
  tail.depth_left = task.proposed_depth - report.accepted;
  tail.proposer = report.proposer;
  tail.full = task.full_extent;
  return Follow(tail, token, report.verified + 1);
}

// That some child of `parent` among the first `size` nodes is accepted, once `parent` is.
std::optional<double> ConfidenceAfter(const Draft& draft, int size, int parent) {
  std::optional<double> sum;
  for (int node = parent + 1; node < size; ++node) {
    if (draft.parent[node] == parent) sum = sum.value_or(0) + draft.confidence[node];
  }
  return sum > 0.0 ? std::min(*sum / draft.confidence[parent], 1.0) : sum;
}

// `room` is the deepest draft that the answer's length allows at this token.
TokenScore Count(FullDraft& draft, const Guess& guess, int room) {
  if (draft.proposer && draft.depth_left == 0) {
    draft.tail.depth_left = 0;
    return {Kind::kBonus, *std::exchange(draft.proposer, std::nullopt)};
  }
  if (guess.kind != Kind::kRight && guess.kind != Kind::kWrong) return {guess.kind};
  int drafted = 0;
  if (!draft.proposer) {
    if (room == 0) return {Kind::kExempt};
    draft.proposer = guess.proposer;
    draft.depth_left = std::min(guess.full.depth, room);
    drafted = guess.full.tokens - (guess.full.depth - draft.depth_left);
  }
  if (guess.kind == Kind::kRight) return {guess.kind, *draft.proposer, drafted, --draft.depth_left};
  return {guess.kind, *std::exchange(draft.proposer, std::nullopt), drafted};
}

}  // namespace

std::vector<TokenScore> DraftScorer::Score(const Task& task, std::span<const TokenId> tokens) {
  Sequence& sequence = *task.sequence;
  FullDraft::Tail& tail = sequence.full_draft.tail;
  const RequestReport& report = task.report;
  const bool exempt = sequence.residence->max_depth == 0 || report.source != DraftSource::kProposer;
  // Elsewhere a guess that differs from the answer might have been accepted, and changed it.
  const bool answer_decides = exact_verifier_ && task.probabilities.data == nullptr;
  if (exempt) tail.depth_left = 0;
  if (!exempt && !answer_decides) FitConfidences(task);

  std::vector<TokenScore> scores;
  scores.reserve(tokens.size());
  for (int index = 0; index < std::ssize(tokens); ++index) {
    Guess guess = {Kind::kUnknown, report.proposer, task.full_extent};
    if (exempt) {
      guess.kind = Kind::kExempt;
    } else if (tail.depth_left > 0) {
      // The older draft comes first: a fixed run would have had no newer one here.
      guess = {Follow(tail, tokens[index], tail.tip + 1), tail.proposer, tail.full};
    } else if (index < report.accepted) {
      guess.kind = Kind::kRight;
    } else if (index < task.proposed_depth) {
      guess.kind =
          answer_decides ? JudgeByAnswer(task, tokens[index], tail) : JudgeByConfidence(task);
    } else if (report.proposed == 0 &&
               (report.planned_depth > 0 || sequence.request.fixed_drafts)) {
      guess.kind = Kind::kNoDraft;
    }
    const int length = task.RootPosition() + 1 + index;
    scores.push_back(Count(sequence.full_draft, guess, sequence.final_length - length - 1));
  }
  return scores;
}

// For the same token as JudgeByAnswer. The outcome is drawn, so that drafts stay whole numbers.
Kind DraftScorer::JudgeByConfidence(const Task& task) {
  const RequestReport& report = task.report;
  if (ConfidenceAfter(task.draft, report.verified + 1, report.last_node)) return Kind::kWrong;
  const auto trimmed = ConfidenceAfter(task.draft, report.proposed + 1, report.last_node);
  const bool right = trimmed && UniformFromBits(RandomBits(0, draws_++)) < fit_.Chance(*trimmed);
  return right ? Kind::kRight : Kind::kWrong;
}

void DraftScorer::FitConfidences(const Task& task) {
  const int last_node = task.report.last_node;
  for (int node = last_node; node >= 0; node = task.draft.parent[node]) {
    const auto confidence = ConfidenceAfter(task.draft, task.report.verified + 1, node);
    if (confidence) fit_.Add(*confidence, /*accepted=*/node != last_node);
  }
}

}  // namespace outrider
