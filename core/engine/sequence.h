#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/engine/full_draft.h"
#include "core/engine/grammar_state.h"
#include "core/engine/prediction.h"
#include "core/engine/progress.h"
#include "outrider/draft.h"
#include "outrider/kv_allocator.h"
#include "outrider/proposer.h"
#include "outrider/request.h"
#include "outrider/rows.h"
#include "outrider/scheduler.h"

namespace outrider {

// What a request holds while it has a slot. Preemption drops all of it.
struct Residence {
  int slot = 0;
  // Tokens whose KV the target has.
  int computed = 0;
  // The first position whose KV may not be finite. No other request may reuse it.
  int first_spoilt = INT32_MAX;
  // Tokens copied to the history on the device.
  int mirrored = 0;
  bool edits_mirrored = false;
  // For each proposer that catches up, the tokens that its state covers.
  std::vector<int> caught_up;
  // The same for the one that observes on demand.
  int observed = 0;
  // As of the last view: whether a proposer that borrows pages would find enough for it.
  bool affords_state = true;
  // RequestView::max_depth, as the scheduler was last told.
  int max_depth = 0;
  // What the operator's limits allowed then.
  int depth_under_load = kMaxDraftNodes;
  // For a recurrent model: the number of its state, and of the copy that its first rows follow.
  int state = kNoSlot;
  int source_state = kNoSlot;
  // In a TrialStep, of whose pages the allocator knows nothing.
  bool is_made_up = false;
};

// The engine's record of one request.
struct Sequence {
  Request request;
  // The first id of its RequestGroup, and how many groups came before that.
  RequestId group = 0;
  int64_t arrival = 0;
  // Which share of the slots it holds or waits for, from its group's first. Then see RequestView.
  int turn = 0;
  int tier = 0;
  int place = 0;
  // The prompt and the answer so far.
  std::vector<TokenId> tokens;
  // The length at which it ends, by max_tokens or by the context.
  int final_length = 0;
  // No stop token is added while it is shorter.
  int min_length = 0;
  // Where the answer so far stands in its grammar and in its prediction, if it has them.
  std::unique_ptr<GrammarState> grammar;
  std::optional<PredictionFollower> follower;
  // What one of them expects next.
  std::vector<TokenId> free_draft;
  DraftSource free_source = DraftSource::kGrammar;
  SpeculationCounts speculation;
  FullDraft full_draft;
  // From the prompt's second token on, as far as it is scored. Its first Progress takes them.
  std::vector<TokenLogprobs> prompt_logprobs;
  // While it waits: the cached prefix that the scheduler was last told of.
  PrefixMatch offered;
  // How many of its tokens had KV in the cache then, which may be more than it could skip.
  int shared_prefix = 0;
  // What it found cached when it first ran.
  std::optional<int> cached_tokens;
  // Empty while it waits.
  std::optional<Residence> residence;

  int Length() const { return static_cast<int>(tokens.size()); }
  int Computed() const { return residence ? residence->computed : 0; }
  bool Answering() const { return tokens.size() > request.prompt.size(); }
  // Whether it has begun its answer, and only its last token lacks KV.
  bool Decoding() const { return Answering() && Computed() == Length() - 1; }
  // The deepest draft that it allows. The target adds a token of its own after one.
  int DraftRoom() const {
    if (Lags()) return 0;
    return std::min(request.max_draft_tokens.value_or(kMaxDraftNodes), final_length - Length() - 1);
  }
  bool Lags() const { return grammar && grammar->Lags(); }
  // Whether its next row would be of no use yet, for want of a mask.
  bool Paused() const {
    return residence && Computed() == Length() - 1 && Lags() && grammar->Mask().empty();
  }
  bool ScoresPrompt() const { return request.prompt_logprobs && !Answering(); }
};

// One request's part in one step, filled in phase by phase.
struct Task {
  Sequence* sequence = nullptr;
  Assignment assignment;
  std::span<const PageId> pages;
  // The position of its first row.
  int first_position = 0;
  // Whether it took a slot in this step.
  bool admitted = false;
  // Sequence::Decoding, before this step.
  bool was_decoding = false;

  // Its root is the last known token that the step computes.
  Draft draft = {};
  DraftProbabilities probabilities;
  RequestReport report;
  // Of a proposer's draft: its depth before trimming, and what a full plan would have made of it.
  int proposed_depth = 0;
  DraftExtent full_extent;
  // How many tokens of the prediction the draft has, whoever made it.
  int predicted = 0;

  // Its first row in the target's pass, and its root's row of the logits.
  int first_row = 0;
  int first_logit_row = 0;
  // That of its replay.
  int first_replayed_row = 0;
  // A bit for each node after which its grammar allows no token.
  uint64_t dead_ends = 0;
  // A bit for each node whose mask was not ready in time. No token is taken from its row.
  uint64_t late = 0;
  // For proposers: one for each node, after the pass's wait.
  std::span<const TokenLogprobs> top_tokens;
  // The rows whose KV stays: those of known tokens, then the accepted path.
  std::vector<int32_t> kept_rows;
  // At most one of these two.
  std::optional<EndReason> end;
  std::optional<Failure> failure;

  // Call it once `sequence`, which must have a slot, and `assignment` are set.
  void Begin() {
    first_position = sequence->Computed();
    was_decoding = sequence->Decoding();
    report.id = assignment.id;
    report.planned_depth = std::max(assignment.depth, assignment.lead_depth);
    draft.size = 1;
    draft.token[0] = sequence->tokens[RootPosition()];
    draft.parent[0] = -1;
  }
  bool SitsOut() const { return (late & 1) != 0; }
  int RootPosition() const { return first_position + assignment.tokens - 1; }
  int RootRow() const { return first_row + assignment.tokens - 1; }
  RequestState State() const {
    return {sequence->residence->slot, &sequence->request, sequence->tokens, pages};
  }
};

}  // namespace outrider
