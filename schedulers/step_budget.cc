#include "step_budget.h"

#include <cmath>

namespace outrider {
namespace {

// A row's attention grows with its position. Beside other requests, a row that lies this many times
// k into its prompt counts as k, so that their tokens come no slower than beside a usual prompt.
constexpr double kUsualPosition = 8192;

bool Prefills(const RequestView& request) { return request.computed + 1 < request.length; }

// The pages that a request lacks for all the tokens that it knows, and for a draft's nodes.
int PagesOwed(const RequestView& request, int nodes = 1) {
  return std::max(0, PagesFor(request.length + nodes - 1) - request.pages - request.returned_pages);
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
  PreemptForWaiting();
  std::vector<size_t> drafting;
  for (const RequestView& request : running_) {
    if (Prefills(request) || request.paused || !Run(request, 1)) continue;
    if (drafts_in_full(*request.request)) drafting.push_back(decoding_);
    ++decoding_;
  }
  DraftInFull(drafting);
  kept_rows = std::min(kept_rows, rows_ / 2);
  rows_ -= kept_rows;
  RunPrompts();
  rows_ += kept_rows;
  for (size_t index = 0; index < decoding_; ++index) {
    GrowNodes(index, ViewOf(index).free_tokens + 1);
  }
  // Last, so that catching up takes no row from a prompt.
  for (const size_t index : drafting) {
    AddCatchUp(index, limits.rows);
    if (ViewOf(index).max_depth > 0) Replay(index, limits.rows);
  }
}

StepBudget::StepBudget(const PassLimits& limits, const SchedulerView& view, const StepPlan& applied)
    : view_(view),
      running_(view.running),
      rows_(limits.rows),
      logit_rows_(limits.logit_rows),
      spare_pages_(view.free_pages),
      free_slots_(view.free_slots),
      is_late_(true) {
  if (!applied.preempt.empty()) return;
  for (const RequestView& request : running_) spare_pages_ -= PagesOwed(request);
  for (const Assignment& assignment : applied.run) {
    // At most so many have logits.
    for (int* rows : {&rows_, &logit_rows_})
      *rows = std::max(*rows - (assignment.tokens + assignment.nodes - 1 + assignment.replay), 0);
    if (assignment.replay > 0) free_slots_ = std::max(free_slots_ - 1, 0);
  }
  RunPrompts();
}

// Pages that only the preempted share are not counted, but one request alone always fits.
void StepBudget::PreemptUntilAllFit() {
  for (const RequestView& request : running_) spare_pages_ -= PagesOwed(request);
  while (spare_pages_ < 0 && running_.size() > 1) PreemptLast();
  spare_pages_ = std::max(spare_pages_, 0);
}

// Makes room for those that would get rows. They start in the next step, when it is known what the
// preempted have left in the prefix cache.
void StepBudget::PreemptForWaiting() {
  if (view_.waiting.empty() || running_.empty()) return;
  const RequestView& first = view_.waiting.front();
  if (running_.back().tier <= first.tier || CanAdmit(first)) return;
  int rows = rows_;
  int slots = 0;
  int pages = 0;
  for (const auto& [request, waits] : Prompts(free_slots_ + running_.size())) {
    if (rows <= 0) return;
    rows -= request->length - request->computed;
    if (!waits) continue;
    pages += PagesOwed(*request);
    while (slots == free_slots_ || pages + Headroom() + slots > spare_pages_) {
      if (running_.empty() || running_.back().tier <= request->tier) return;
      PreemptLast();
    }
    ++slots;
  }
}

void StepBudget::PreemptLast() {
  const RequestView& last = running_.back();
  spare_pages_ += last.pages - last.shared_pages + PagesOwed(last);
  ++free_slots_;
  plan_.preempt.push_back(last.request->id);
  running_ = running_.first(running_.size() - 1);
}

// Those that prefill and those that could get a slot, by place.
std::vector<StepBudget::Prompt> StepBudget::Prompts(size_t slots) const {
  std::vector<Prompt> prompts;
  for (const RequestView& request : running_) {
    if (Prefills(request) && !is_late_) prompts.push_back({&request, false});
  }
  for (const RequestView& request : view_.waiting.first(std::min(slots, view_.waiting.size()))) {
    prompts.push_back({&request, true});
  }
  std::ranges::stable_sort(prompts, {}, [](const Prompt& prompt) { return prompt.request->place; });
  return prompts;
}

void StepBudget::RunPrompts() {
  double weighted_rows = rows_;
  bool admits = true;
  for (const auto& [request, waits] : Prompts(free_slots_)) {
    // One that lacks pages keeps out those after it, or it might never get them.
    if (waits) admits = admits && CanAdmit(*request);
    if (waits && !admits) continue;
    const double weight = std::max(request->computed / kUsualPosition, 1.0);
    const double most = plan_.run.empty() && !is_late_ ? rows_ : std::ceil(weighted_rows / weight);
    if (most < 1 || !Run(*request, static_cast<int>(most))) break;
    weighted_rows -= weight * plan_.run.back().tokens;
    if (!waits) continue;
    spare_pages_ -= PagesOwed(*request);
    --free_slots_;
    ++admitted_;
  }
}

// Gives a request as many of its known tokens as there are rows for.
bool StepBudget::Run(const RequestView& request, int most_tokens) {
  if (rows_ == 0 || logit_rows_ == 0) return false;
  int tokens = std::min({rows_, most_tokens, request.length - request.computed});
  if (request.scores_prompt) tokens = std::min(tokens, logit_rows_);
  plan_.run.push_back({request.request->id, tokens});
  planned_.push_back(&request);
  rows_ -= tokens;
  logit_rows_ -= request.LogitRows(tokens, 1);
  return true;
}

void StepBudget::DraftInFull(std::span<const size_t> indexes) {
  // Drafts leave a quarter of the rows to prompts, which could otherwise wait without end.
  const bool has_prompts = std::ranges::any_of(running_, Prefills) ||
                           (!view_.waiting.empty() && CanAdmit(view_.waiting.front()));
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

void StepBudget::GrowLeadDraft(size_t index, int depth, int nodes) {
  const RequestView& request = ViewOf(index);
  Assignment& assignment = plan_.run[index];
  depth = std::min(depth, request.lead_depth);
  GrowNodes(index, std::min(nodes, request.max_nodes));
  assignment.lead_depth = std::max(assignment.lead_depth, std::min(depth, assignment.nodes - 1));
}

bool StepBudget::CanAdmit(const RequestView& request) const {
  return plan_.preempt.empty() && free_slots_ > 0 &&
         PagesOwed(request) + Headroom() <= spare_pages_;
}

void StepBudget::AddCatchUp(size_t index, int most) {
  int& catch_up = plan_.run[index].catch_up;
  const int added = std::clamp(most, 0, std::min(rows_, ViewOf(index).backlog - catch_up));
  catch_up += added;
  rows_ -= added;
}

void StepBudget::Replay(size_t index, int most) {
  const int rows = std::min({most, ReplayRows(), ViewOf(index).unobserved});
  if (rows <= 0) return;
  plan_.run[index].replay = rows;
  rows_ -= rows;
  --free_slots_;
}

}  // namespace outrider
