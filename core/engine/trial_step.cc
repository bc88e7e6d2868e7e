#include "core/engine/trial_step.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "outrider/noise.h"

namespace outrider {
namespace {

// Proposers may need an entry for each level, even if the target scores fewer.
int Entries(const TrialRequest& request) {
  return request.length + std::max(request.nodes - 1, request.depth);
}

bool IsPossible(const TrialRequest& request, const Limits& limits) {
  const bool drafts = request.nodes > 1 || request.depth > 0;
  return request.tokens >= 1 && request.tokens <= request.length && request.nodes >= 1 &&
         request.nodes <= kMaxDraftNodes && request.depth >= 0 &&
         request.depth <= limits.draft_depth && request.catch_up >= 1 &&
         request.catch_up <= request.length && request.length < limits.pass.context &&
         Entries(request) < limits.pass.context &&
         (!drafts || (request.tokens == 1 && request.length > 1));
}

}  // namespace

bool TrialStep::Fits(std::span<const TrialRequest> requests, const Limits& limits, int page_count) {
  int64_t rows = 0;
  int64_t logit_rows = 0;
  int64_t catch_up = 0;
  int64_t pages = 0;
  for (const TrialRequest& request : requests) {
    if (!IsPossible(request, limits)) return false;
    rows += request.tokens + request.nodes - 1;
    logit_rows += request.nodes;
    catch_up += request.catch_up;
    pages += PagesFor(Entries(request));
  }
  const PassLimits& pass = limits.pass;
  return !requests.empty() && std::ssize(requests) <= pass.requests && pages < page_count &&
         std::max(rows, catch_up) <= pass.rows && logit_rows <= pass.logit_rows;
}

TrialStep::TrialStep(std::span<const TrialRequest> requests, const Request& model, int vocabulary,
                     int context, ProposerList& proposers)
    : proposers_(proposers), vocabulary_(vocabulary) {
  for (const TrialRequest& request : requests) {
    pages_.resize(pages_.size() + PagesFor(Entries(request)));
  }
  std::iota(pages_.begin(), pages_.end(), kNullPage + 1);
  std::span<const PageId> pages = pages_;
  for (const TrialRequest& request : requests) {
    const int slot = static_cast<int>(tasks_.size());
    Sequence& sequence =
        sequences_.emplace_back(Sequence{.request = model, .final_length = context});
    for (int position = 0; position < request.length; ++position) {
      sequence.tokens.push_back(static_cast<TokenId>(RandomBits(slot, position) % vocabulary));
    }
    const bool decodes = request.tokens == 1 && request.length > 1;
    sequence.request.id = ~RequestId{0} - slot;
    sequence.request.trial = true;
    sequence.request.prompt.assign(sequence.tokens.begin(),
                                   sequence.tokens.end() - (decodes ? 1 : 0));
    sequence.min_length = request.length + model.min_tokens;
    // As in a request under way, the history on the device lacks only the last token.
    sequence.residence = Residence{.slot = slot,
                                   .computed = request.length - request.tokens,
                                   .mirrored = request.length - 1,
                                   .state = slot,
                                   .is_made_up = true};
    proposers_.Begin(sequence);
    sequence.residence->observed = sequence.Computed();
    std::ranges::fill(sequence.residence->caught_up, request.length - request.catch_up);

    const int nodes = std::max(request.nodes, request.depth + 1);
    Task& task =
        tasks_.emplace_back(Task{.sequence = &sequence,
                                 .assignment = {sequence.request.id, request.tokens, request.depth,
                                                nodes, request.depth > 0 ? request.catch_up : 0},
                                 .pages = pages.first(PagesFor(Entries(request)))});
    if (request.leaders_only) {
      task.assignment.lead_depth = std::exchange(task.assignment.depth, 0);
      task.assignment.catch_up = 0;
    }
    task.Begin();
    pages = pages.subspan(task.pages.size());
    nodes_.push_back(request.nodes);
  }
}

TrialStep::~TrialStep() {
  for (const Sequence& sequence : sequences_) proposers_.End(sequence, EndReason::kCancelled);
}

void TrialStep::SizeDrafts() {
  for (size_t i = 0; i < tasks_.size(); ++i) {
    Draft& draft = tasks_[i].draft;
    if (draft.size < nodes_[i]) tasks_[i].probabilities = {};
    for (int node = draft.size; node < nodes_[i]; ++node) {
      draft.parent[node] = node - 1;
      draft.confidence[node] = 0;
    }
    // Rows with the same token could share their experts, and look cheaper than real ones.
    for (int node = 1; node < nodes_[i]; ++node) {
      draft.token[node] = static_cast<TokenId>(RandomBits(~i, node) % vocabulary_);
    }
    draft.size = nodes_[i];
  }
}

}  // namespace outrider
