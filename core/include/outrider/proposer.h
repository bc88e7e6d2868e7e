#pragma once

#include <cstdint>
#include <exception>
#include <span>
#include <vector>

#include "outrider/draft.h"
#include "outrider/matrix.h"
#include "outrider/memory_needs.h"
#include "outrider/request.h"
#include "outrider/sampler.h"

namespace outrider {

// What a proposer declares about itself, before anything is loaded.
struct ProposerNeeds {
  MemoryNeeds memory;
  // The deepest draft that it can make. The server's own limit applies as well.
  int max_depth = kMaxDraftNodes - 1;
  // For trees, the most nodes, root included. 0 means that it drafts chains.
  int max_tree_nodes = 0;
  // It is not asked for guesses past this many tokens. 0 means no limit.
  int context = 0;
  // Whether it builds state from a request's tokens, in rows that the scheduler must grant.
  bool catches_up = false;
  // The target's residual streams that Observe needs, numbered as in ModelOptions::taps.
  std::vector<int> taps;
  // How many later tokens its state for a position depends on. A cached page is reused only
  // where those match too.
  int lookahead_tokens = 0;
  // Whether earlier requests shape its drafts. If not, `outrider check` demands the same draft for
  // the same text. One that learns must keep each Request::cache_salt apart.
  bool learns_across_requests = false;
  // Lets the scheduler spare it requests whose drafts would not pay for Observe. It then sees
  // their positions later, still in order, or never, and is asked for no draft until it has. What
  // Observe keeps of all but the last row must lie in the pages. This holds only for a list's last
  // proposer, and if none before it catches up.
  bool observes_on_demand = false;
  // Whether what it catches up on lies in the slot as well as the pages. It then catches up from
  // the first token, whatever other requests have left in the pages.
  bool keeps_slot_state = false;
  // For one that catches up or observes on demand, and keeps nothing for a token but the KV of a
  // model or a network that it loads with CreateContext::kv_memory. That may then lie in pages of
  // the target's, which it holds only for requests that it follows. Their `pages` are ids of its
  // own, and reach only as far as the call needs.
  bool borrows_pages = false;
  // Pages for KV that belongs to no request.
  int spare_pages = 0;
  // How many of the target's likeliest tokens Observe needs for each verified row, up to
  // kMaxTopLogprobs. See ObservedItem::top_tokens.
  int top_tokens = 0;
  // For trees whose depth costs it nothing. Whenever it is asked, it may then go as deep as its
  // nodes and Limits::DeepestDraft allow.
  bool drafts_deep = false;
  // For so long at start, the server shows it the model's own text. See Request::warm_start.
  double warm_start_seconds = 0;
};

struct ProposeItem : RequestState {
  // `tokens` again, in device memory.
  const TokenId* device_tokens = nullptr;
  // For a SampleRow, so that guesses obey what the target's draws do.
  LogitEdits edits;
  // The draft may be this deep, and have this many nodes with its root. `pages` has room for them.
  // Depth 0 asks for catching up alone.
  int depth = 0;
  int nodes = 1;
  // Only if it catches up: its state covers tokens below `caught_up`, and must now take in
  // `catch_up` more. Whenever depth > 0, that reaches the end of `tokens`. The state must lie in
  // `pages`, and depend on the tokens alone: requests that share a prefix share it too.
  int caught_up = 0;
  int catch_up = 0;
};

struct ProposeBatch {
  // The sum of `catch_up` is at most PassLimits::rows.
  std::span<const ProposeItem> items;
};

// One element for each item.
struct ProposeOutput {
  // Device memory, zeroed, which means no draft.
  Draft* drafts = nullptr;
  // Host memory, empty unless the proposer sets it.
  std::span<DraftProbabilities> probabilities;
  // Likewise. To set one costs that item's draft, where an exception costs the whole batch's.
  std::span<std::exception_ptr> failures;
};

// The rows of one request that the target computed and the engine kept.
struct ObservedItem : RequestState {
  // rows[i] is the row of the taps for position first_position + i. `tokens` has the next one too.
  int first_position = 0;
  std::span<const int32_t> rows;
  // Host memory, and set only with ProposerNeeds::top_tokens, where the request was to draft or is
  // for a warm start. `draft` is what was verified, whoever made it, and its root is
  // tokens[root_position]. For each of its nodes, rejected ones too, `top` of these is what the
  // target's raw logits put after it.
  const Draft* draft = nullptr;
  int root_position = 0;
  std::span<const TokenLogprobs> top_tokens;
};

struct ObservedBatch {
  std::span<const ObservedItem> items;
  // One for each of ProposerNeeds::taps. Work queued now reads them before they are overwritten.
  std::span<const Matrix> taps;
};

// Guesses what the target will say. With an exact verifier a wrong guess costs time, and can never
// change an answer: the engine cuts a draft at its first invalid node, and takes an exception other
// than DeviceError as no draft.
//
// Called on the engine's thread. It may queue device work, but neither wait nor allocate there.
class Proposer {
 public:
  virtual ~Proposer() = default;

  // A request takes a slot: at first, and again after preemption, with no state kept. It stays
  // valid through End.
  virtual void Begin(int /*slot*/, const Request& /*request*/) {}
  // A draft lives for one step.
  virtual void Propose(const ProposeBatch& batch, const ProposeOutput& out) = 0;
  // Follows every pass of the target, prefill included, whoever drafted. A cached prefix has no
  // rows: what was stored in its pages is still there. But see ProposerNeeds::observes_on_demand.
  virtual void Observe(const ObservedBatch& /*batch*/) {}
  virtual void End(int /*slot*/, std::span<const TokenId> /*tokens*/, EndReason /*why*/) {}
  // Comes just before each Propose and Observe. All that earlier calls gave to Device::Download has
  // now arrived.
  virtual void Downloaded() {}
};

}  // namespace outrider
