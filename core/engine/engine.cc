#include "core/engine/engine.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "core/engine/draft_tree.h"
#include "core/engine/free_draft.h"
#include "core/engine/request_validation.h"
#include "core/engine/step_phases.h"
#include "core/engine/trial_step.h"
#include "core/internal/operations.h"
#include "outrider/attention.h"
#include "outrider/error.h"
#include "outrider/noise.h"

namespace outrider {
namespace {

// Dividing logits by less than this could overflow, and the answer is the greedy one anyway.
constexpr float kLowestTemperature = 1e-5F;

// Adds one token to an answer, drafted or not, and says whether that ends it.
std::optional<EndReason> Append(Sequence& sequence, TokenId token) {
  const bool may_stop = sequence.Length() >= sequence.min_length;
  sequence.tokens.push_back(token);
  if (sequence.follower) {
    sequence.follower->Advance(std::span(sequence.tokens).subspan(sequence.request.prompt.size()));
  }
  const std::vector<TokenId>& stops = sequence.request.stop_tokens;
  if (may_stop && std::ranges::find(stops, token) != stops.end()) return EndReason::kStopToken;
  if (sequence.Length() == sequence.final_length) return EndReason::kLength;
  return std::nullopt;
}

}  // namespace

Engine::Engine(EngineParts parts)
    : device_(parts.device),
      target_(Internal(parts.target)),
      limits_(parts.limits),
      trial_pages_(parts.PagesWithState()),
      seed_(parts.seed),
      verifier_(std::move(parts.verifier)),
      scheduler_(std::move(parts.scheduler)),
      allocator_(std::move(parts.allocator)),
      windows_(dynamic_cast<WindowAllocator*>(allocator_.get())),
      history_(device_, limits_.pass),
      proposers_(std::move(parts.proposers), device_, history_, limits_, target_.Shape().vocabulary,
                 parts.page_count),
      states_(target_.Shape().recurrent_layers > 0, limits_.pass.requests, parts.spare_states),
      requests_(limits_, std::move(parts.load_limits), *allocator_, windows_, proposers_, states_),
      pass_(history_, states_),
      masks_(device_, limits_.pass, target_.Shape().vocabulary),
      logprobs_(device_, parts.sampler, limits_.pass, target_.Shape().vocabulary),
      findings_(device_, limits_.pass),
      scorer_(verifier_->Traits().exact) {
  if (parts.loans) {
    proposers_.Borrow(dynamic_cast<PagedAllocator&>(*allocator_), *parts.loans,
                      [pool = target_.KvPool()](PageId page) { pool->ClearPage(page); });
  }
  if (windows_ != nullptr) target_.MapWindows(windows_->TrialPages());
  WarmUp();
  if (!proposers_.Empty()) scheduler_->Calibrate(*this);
  MapWindows();
  proposers_.ForgetFaults();
  device_.Wait();
}

// A GPU loads a kernel at its first launch, which takes time and memory.
void Engine::WarmUp() {
  const Request with_every_option = {
      .sampling = {.min_p = 0.01F, .top_k = 50, .top_p = 0.9F, .repetition_penalty = 1.1F},
      .stop_tokens = {0},
      .min_tokens = 1,
      .logit_bias = {{0, 1}},
      .top_logprobs = 1};
  for (int depth = std::min(limits_.draft_depth, 2); depth >= 0; --depth) {
    const TrialRequest request = {.depth = depth, .nodes = 2 * depth + 1};
    if (RunTrial({&request, 1}, with_every_option)) break;
  }
  const KvMove within_null_page;
  target_.MoveKv({&within_null_page, 1});
  if (proposers_.Loans() != nullptr) target_.KvPool()->ClearPage(kNullPage);
}

void Engine::MapWindows() {
  if (windows_ == nullptr) return;
  if (const std::vector<WindowPage> changes = windows_->TakeChanges(); !changes.empty())
    target_.MapWindows(changes);
}

std::optional<StepTimes> Engine::Time(std::span<const TrialRequest> requests) {
  if (!proposers_.Leads(0) && std::ranges::any_of(requests, &TrialRequest::leaders_only)) {
    return std::nullopt;
  }
  return RunTrial(requests, {.seeded = true});
}

// Has the phases of Step, without the scheduler and the allocator.
std::optional<StepTimes> Engine::RunTrial(std::span<const TrialRequest> requests,
                                          const Request& model) {
  if (!TrialStep::Fits(requests, limits_, trial_pages_)) return std::nullopt;
  TrialStep trial(requests, model, target_.Shape().vocabulary, limits_.pass.context, proposers_);
  StepPhases phases(device_);
  phases.Begin(StepPhases::kPropose);
  proposers_.Propose(trial.Tasks(), [](Task& /*task*/) { return false; });
  trial.SizeDrafts();
  phases.Begin(StepPhases::kScore);
  const ForwardResult scores = Score(trial.Tasks());
  phases.Begin(StepPhases::kVerify);
  Verify(scores.logits);
  phases.Begin(StepPhases::kCommit);
  device_.Wait();
  Commit(trial.Tasks(), scores.logits);
  device_.Wait();
  const double committed = phases.Times().seconds;
  proposers_.Observe(trial.Tasks(), scores.taps);
  device_.Wait();
  StepTimes times = phases.Times(findings_.ExpertShare());
  if (proposers_.ObservesOnDemand()) times.observe_seconds = times.seconds - committed;
  return times;
}

MemoryNeeds Engine::Needs(const Limits& limits, int vocabulary) {
  MemoryNeeds needs = PassFindings::Needs(limits.pass);
  needs += DeviceHistory::Needs(limits.pass);
  needs += ProposerList::Needs();
  needs += TokenMasks::Needs(limits.pass, vocabulary);
  needs += LogprobReader::Needs(limits.pass, vocabulary);
  return needs;
}

void Engine::AddGroup(RequestGroup request) {
  ValidateRequest(request, target_.Shape().vocabulary, limits_.pass.context);
  SamplingSettings& sampling = request.common.sampling;
  if (!request.common.seeded) sampling.seed = RandomBits(seed_, seeds_drawn_++);
  if (sampling.temperature < kLowestTemperature) sampling.temperature = 0;
  requests_.Add(std::move(request));
}

void Engine::Cancel(RequestId id) { requests_.Remove(id, EndReason::kCancelled); }

EngineStats Engine::Stats() const {
  return {requests_.Running(),     requests_.Waiting(), requests_.FreePages(),
          requests_.Preemptions(), proposers_.Faults(), scheduler_->Stats()};
}

std::vector<Progress> Engine::Step(const std::function<void()>& take_arrivals) {
  last_step_ = {};
  if (!HasWork()) return {};
  StepPhases phases(device_);
  masks_.ServeLaggards(requests_.RunningSequences());
  StepPlan plan = scheduler_->Plan(requests_.View());
  std::vector<Task> tasks = requests_.Apply(plan);
  if (tasks.empty()) {
    TokenMasks::AwaitLaggard(requests_.RunningSequences());
    return {};
  }
  MapWindows();

  phases.Begin(StepPhases::kPropose);
  const auto is_confident = [&](Task& task) { return scheduler_->IsConfident(Assess(task)); };
  if (proposers_.Propose(tasks, is_confident) && take_arrivals)
    AdmitLate(take_arrivals, plan, tasks);
  Trim(tasks);
  for (Task& task : tasks) UseFreeDraft(task, limits_.DeepestDraft());

  phases.Begin(StepPhases::kScore);
  const ForwardResult scores = Score(tasks);

  phases.Begin(StepPhases::kVerify);
  Verify(scores.logits);

  phases.Begin(StepPhases::kCommit);
  device_.Wait();
  std::vector<Progress> progress = Commit(tasks, scores.logits);
  proposers_.Observe(tasks, scores.taps);
  PublishPages(tasks);
  states_.Publish();
  Report(plan, tasks, phases.Times(findings_.ExpertShare()));
  requests_.Settle(tasks);
  return progress;
}

// So that a newcomer waits for the proposers or for the target's pass, but never for both.
void Engine::AdmitLate(const std::function<void()>& take_arrivals, StepPlan& plan,
                       std::vector<Task>& tasks) {
  const int waiting = requests_.Waiting();
  take_arrivals();
  if (requests_.Waiting() == waiting) return;
  const std::vector<Assignment> late = scheduler_->AdmitLate(requests_.View(), plan);
  std::ranges::move(requests_.ApplyLate(plan, late), std::back_inserter(tasks));
  MapWindows();
  plan.run.insert(plan.run.end(), late.begin(), late.end());
}

DraftChoice Engine::Assess(Task& task) const {
  verifier_->Reassess(task.sequence->request, task.draft,
                      std::span(task.draft.confidence).first(task.draft.size));
  return {.id = task.assignment.id,
          .proposer = task.report.proposer,
          .draft = &task.draft,
          .keep = task.draft.size,
          .classic_test = task.probabilities.data != nullptr,
          .from_leader = proposers_.Leads(task.report.proposer)};
}

void Engine::Trim(std::span<Task> tasks) {
  std::vector<DraftChoice> choices;
  std::vector<Task*> drafted;
  for (Task& task : tasks) {
    if (task.draft.size == 1) continue;
    choices.push_back(Assess(task));
    drafted.push_back(&task);
  }
  if (choices.empty()) return;
  scheduler_->Trim(choices);
  for (size_t i = 0; i < choices.size(); ++i) {
    Draft& draft = drafted[i]->draft;
    if (choices[i].keep < 1 || choices[i].keep > draft.size) {
      throw Error(fmt::format("the scheduler kept {} nodes of a draft that has {}", choices[i].keep,
                              draft.size));
    }
    draft.size = choices[i].keep;
    drafted[i]->report.verified = draft.size - 1;
  }
}

ForwardResult Engine::Score(std::span<Task> tasks) {
  ForwardResult scores = target_.Forward(pass_.Build(tasks));
  findings_.QueueCheck(scores.logits, pass_.SkipsLogits() ? target_.FinalStates() : Matrix());
  return scores;
}

void Engine::Verify(const Matrix& logits) {
  if (!pass_.Verified().empty()) {
    masks_.Apply(pass_.Verified(), pass_.Sampling());
    const VerifyBatch batch = pass_.ForVerifier(logits);
    logprobs_.Save(pass_.Verified(), batch.logits);
    logprobs_.QueueTopTokens(pass_.Verified(), batch.logits, proposers_.TopTokens());
    verifier_->Verify(batch, findings_.DeviceVerdicts());
  }
  findings_.QueueDownload(target_.ExpertShare());
}

std::vector<Progress> Engine::Commit(std::span<Task> tasks, const Matrix& logits) {
  CheckPrompts(tasks);
  logprobs_.ScorePrompts(pass_.PromptQueries(), logits);
  std::vector<Progress> progress;
  progress.reserve(tasks.size());
  for (size_t i = 0; i < pass_.Verified().size(); ++i) {
    Task& task = *pass_.Verified()[i];
    Progress& one = progress.emplace_back(CommitPath(task, findings_.VerdictOf(i)));
    if (!proposers_.Empty()) one.scores = scorer_.Score(task, one.tokens);
  }
  logprobs_.Fill(pass_.Verified(), progress);
  std::erase_if(progress, [](const Progress& one) { return one.tokens.empty() && !one.failure; });
  std::vector<int32_t> kept;
  for (const Task& task : tasks) {
    kept.insert(kept.end(), task.kept_rows.begin(), task.kept_rows.end());
    task.sequence->residence->computed += static_cast<int>(task.kept_rows.size());
    if (task.failure && std::ranges::count(pass_.Verified(), &task) == 0) {
      progress.push_back({.id = task.assignment.id, .failure = task.failure, .draft = task.report});
    }
  }
  target_.Accept(pass_.Batch().layout, kept);
  return progress;
}

// A row that is not finite fails its request only if its logits are read.
void Engine::CheckPrompts(std::span<Task> tasks) const {
  for (const auto& [task, query] : pass_.PromptQueries()) {
    if (!task->failure) task->failure = CheckLogits(query.row);
  }
  for (const Task& task : tasks) {
    int& first_spoilt = task.sequence->residence->first_spoilt;
    for (int i = 0; i < task.assignment.tokens; ++i) {
      if (findings_.StateIsFinite(task.first_row + i)) continue;
      first_spoilt = std::min(first_spoilt, task.first_position + i);
    }
  }
}

std::optional<Failure> Engine::CheckLogits(int row) const {
  if (findings_.LogitsAreFinite(row)) return std::nullopt;
  return NotFinite(pass_.ScoredPosition(row), device_.ActivationType());
}

// Adds the token that the verifier chose from a node's row, unless the task fails there.
void Engine::Extend(Task& task, int node, TokenId token) const {
  if (!task.failure) task.failure = CheckLogits(task.first_logit_row + node);
  if (task.failure) return;
  Sequence& sequence = *task.sequence;
  const bool dead_end = (task.dead_ends >> node & 1) != 0;
  if (sequence.grammar && (dead_end || !sequence.grammar->Accept(token))) {
    task.failure = GrammarFailure(sequence.Length(), sequence.grammar->Matcher(), dead_end);
    return;
  }
  task.end = Append(sequence, token);
}

Progress Engine::CommitPath(Task& task, Verdict verdict) const {
  if (verdict.last_node < 0 || verdict.last_node >= task.draft.size || verdict.next_token < 0 ||
      verdict.next_token >= target_.Shape().vocabulary) {
    throw Error(fmt::format("the verifier chose node {} of {} and token {}, which is impossible",
                            verdict.last_node, task.draft.size, verdict.next_token));
  }
  if (task.SitsOut()) {
    task.kept_rows.pop_back();
    task.report.verified = 0;
    return {.id = task.assignment.id, .failure = task.failure};
  }
  const PathMasks paths = MakePathMasks(task.draft);
  // As if the draft had ended before its first late node.
  if (const uint64_t late = paths[verdict.last_node] & task.late; late != 0) {
    const int node = std::countr_zero(late);
    verdict = {.last_node = task.draft.parent[node], .next_token = task.draft.token[node]};
  }
  Sequence& sequence = *task.sequence;
  const int root = task.RootPosition();
  task.report.last_node = verdict.last_node;
  uint64_t path = paths[verdict.last_node] & ~uint64_t{1};
  for (; path != 0; path &= path - 1) {
    const int node = std::countr_zero(path);
    Extend(task, task.draft.parent[node], task.draft.token[node]);
    if (task.failure) break;
    ++task.report.accepted;
    if (task.end) break;  // As in plain decoding, an answer's last token gets no KV.
    task.kept_rows.push_back(task.RootRow() + node);
  }
  if (!task.end) Extend(task, verdict.last_node, verdict.next_token);
  if (task.failure) task.kept_rows.pop_back();  // It gave no token.
  const auto accepted = std::span(sequence.tokens).subspan(root + 1, task.report.accepted);
  const auto predicted = std::span(sequence.free_draft).first(task.predicted);
  const auto predicted_rightly = std::ranges::mismatch(accepted, predicted).in1 - accepted.begin();
  if (!task.end && !task.failure) FindFreeDraft(sequence, limits_.DeepestDraft());
  if (sequence.Length() > root + 1) task.report.first_token = sequence.tokens[root + 1];

  sequence.speculation.steps += task.report.verified > 0 ? 1 : 0;
  sequence.speculation.drafted_tokens += task.report.verified;
  sequence.speculation.accepted_tokens += task.report.accepted;
  return {.id = task.assignment.id,
          .tokens = {sequence.tokens.begin() + root + 1, sequence.tokens.end()},
          .end = task.end,
          .failure = task.failure,
          .speculation = sequence.speculation,
          .prompt_logprobs = std::exchange(sequence.prompt_logprobs, {}),
          .draft = task.report,
          .cached_tokens = sequence.cached_tokens.value_or(0),
          .predicted = task.predicted,
          .predicted_rightly = static_cast<int>(predicted_rightly)};
}

void Engine::PublishPages(std::span<const Task> tasks) {
  for (const Task& task : tasks) {
    if (task.failure) continue;
    const Sequence& sequence = *task.sequence;
    allocator_->Publish(sequence.residence->slot, sequence.request, sequence.tokens,
                        std::min(sequence.Computed(), sequence.residence->first_spoilt));
  }
}

void Engine::Report(const StepPlan& plan, std::span<const Task> tasks, const StepTimes& times) {
  const ForwardBatch& batch = pass_.Batch();
  last_step_ = {.rows = batch.layout.Size(), .times = times};
  std::vector<RequestReport> requests;
  requests.reserve(plan.run.size());
  auto task = tasks.begin();
  for (const Assignment& assignment : plan.run) {
    if (task == tasks.end() || task->assignment.id != assignment.id) {
      requests.push_back({.id = assignment.id});  // It was paused.
      continue;
    }
    if (task->admitted) last_step_.admitted.push_back(assignment.id);
    requests.push_back(task++->report);
  }
  scheduler_->Observe(
      {last_step_.rows, static_cast<int>(batch.logit_rows.size()), times, requests});
}

}  // namespace outrider
