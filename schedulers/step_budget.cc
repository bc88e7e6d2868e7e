#include "step_budget.h"

namespace outrider {
namespace {

// The pages that a request lacks for all the tokens that it knows, and for a draft's nodes.
int PagesOwed(const RequestView& request, int nodes = 1) {
  return std::max(0, PagesFor(request.length + nodes - 1) - request.pages);
}

}  // namespace

StepBudget::StepBudget(const PassLimits& limits, const SchedulerView& view,
                       const std::function<bool(const Request&)>& drafts_in_full, int kept_rows)
    : view_(view),
      running_(view.running),
      rows_(limits.rows),
      logit_rows_(limits.logit_rows),
      spare_pages_(view.free_pages),
      free_slots_(view.free_slots) {
  PreemptUntilAllFit();
  std::vector<size_t> drafting;
  for (const RequestView& request : running_) {
    if (request.computed + 1 != request.length || !Run(request)) continue;
    if (drafts_in_full(*request.request)) drafting.push_back(decoding_);
    ++decoding_;
  }
  DraftInFull(drafting);
  kept_rows = std::min(kept_rows, rows_ / 2);
  rows_ -= kept_rows;
  for (const RequestView& request : running_) {
    if (request.computed + 1 < request.length) Run(request);
  }
  Admit();
  crowded_ = plan_.run.size() > decoding_ && (rows_ == 0 || logit_rows_ == 0);
  for (size_t index = 0; index < decoding_; ++index) {
    GrowNodes(index, ViewOf(index).free_tokens + 1);
  }
  rows_ += kept_rows;
  // Last, so that catching up takes no row from a prompt.
  for (const size_t index : drafting) AddCatchUp(index, limits.rows);
}

// Pages that only the preempted share are not counted, but one request alone always fits.
void StepBudget::PreemptUntilAllFit() {
  for (const RequestView& request : running_) spare_pages_ -= PagesOwed(request);
  while (spare_pages_ < 0 && running_.size() > 1) {
    const RequestView& youngest = running_.back();
    spare_pages_ += youngest.pages - youngest.shared_pages + PagesOwed(youngest);
    plan_.preempt.push_back(youngest.request->id);
    running_ = running_.first(running_.size() - 1);
  }
  spare_pages_ = std::max(spare_pages_, 0);
}

// Gives a request as many of its known tokens as there are rows for.
bool StepBudget::Run(const RequestView& request) {
  if (rows_ == 0 || logit_rows_ == 0) return false;
  int tokens = std::min(rows_, request.length - request.computed);
  if (request.scores_prompt) tokens = std::min(tokens, logit_rows_);
  plan_.run.push_back({request.request->id, tokens});
  planned_.push_back(&request);
  rows_ -= tokens;
  logit_rows_ -= request.LogitRows(tokens, 1);
  return true;
}

void StepBudget::DraftInFull(std::span<const size_t> indexes) {
  // Drafts leave a quarter of the rows to prompts, which could otherwise wait without end.
  const bool has_prompts =
      decoding_ < running_.size() || (!view_.waiting.empty() && CanAdmit(view_.waiting.front()));
  const int held_rows = has_prompts ? CeilDiv(rows_, 4) : 0;
  const int held_logit_rows = has_prompts ? CeilDiv(logit_rows_, 4) : 0;
  auto left = static_cast<int>(indexes.size());
  for (const size_t index : indexes) {
    const int depth = ViewOf(index).max_depth;
    const int spare = std::min(rows_ - held_rows, logit_rows_ - held_logit_rows);
    // A tree's branches come from its share, so that it leaves the others their chains.
    GrowDraft(index, depth, 1 + std::min(spare, std::max(spare / left--, depth)));
  }
}

// Returns how many it added.
int StepBudget::GrowNodes(size_t index, int nodes) {
  const RequestView& request = ViewOf(index);
  Assignment& assignment = plan_.run[index];
  const int owed = PagesOwed(request, assignment.nodes);
  const int entries = (request.pages + owed + spare_pages_) * kPageTokens;
  nodes = std::min({nodes, assignment.nodes + SpareRows(), entries - request.length + 1});
  const int added = std::max(nodes - assignment.nodes, 0);
  assignment.nodes += added;
  rows_ -= added;
  logit_rows_ -= added;
  spare_pages_ -= PagesOwed(request, assignment.nodes) - owed;
  return added;
}

void StepBudget::GrowDraft(size_t index, int depth, int nodes) {
  const RequestView& request = ViewOf(index);
  Assignment& assignment = plan_.run[index];
  const int added = GrowNodes(index, std::min(nodes, request.max_nodes));
  assignment.depth =
      std::max(assignment.depth, std::min({depth, request.max_depth, assignment.nodes - 1}));
  // A proposer's pass is not the target's, so it may use as many rows again.
  assignment.catch_up = std::min(request.backlog, std::max(assignment.catch_up, 1) + added);
}

void StepBudget::GrowLeadDraft(size_t index, int rows) {
  const RequestView& request = ViewOf(index);
  Assignment& assignment = plan_.run[index];
  GrowNodes(index, std::min({request.lead_depth + 1, request.max_nodes, assignment.nodes + rows}));
  assignment.lead_depth = std::min(request.lead_depth, assignment.nodes - 1);
}

bool StepBudget::CanAdmit(const RequestView& request) const {
  // A page in hand for each that runs, or the newcomer would soon be preempted.
  const int headroom = static_cast<int>(plan_.run.size());
  return plan_.preempt.empty() && free_slots_ > 0 && PagesOwed(request) + headroom <= spare_pages_;
}

void StepBudget::Admit() {
  for (const RequestView& request : view_.waiting) {
    if (!CanAdmit(request) || !Run(request)) return;
    spare_pages_ -= PagesOwed(request);
    --free_slots_;
  }
}

void StepBudget::AddCatchUp(size_t index, int most) {
  int& catch_up = plan_.run[index].catch_up;
  const int added = std::min({most, rows_, ViewOf(index).backlog - catch_up});
  catch_up += added;
  rows_ -= added;
}

}  // namespace outrider
