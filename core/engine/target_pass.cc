#include "core/engine/target_pass.h"

#include <algorithm>

#include "core/engine/draft_tree.h"
#include "outrider/noise.h"

namespace outrider {

const ForwardBatch& TargetPass::Build(std::span<Task> tasks) {
  batch_.Clear();
  verified_.clear();
  items_.clear();
  sampling_.clear();
  prompt_queries_.clear();
  for (Task& task : tasks) {
    task.first_row = batch_.layout.Size();
    batch_.layout.BeginGroup(task.pages, task.State().slot);
    for (int position = task.first_position; position <= task.RootPosition(); ++position) {
      task.kept_rows.push_back(batch_.layout.Size());
      batch_.layout.Add(CausalRow(position));
      batch_.tokens.push_back(task.sequence->tokens[position]);
    }
    if (task.RootPosition() == task.sequence->Length() - 1) AddDraft(task);
    states_.Describe(task, batch_.layout);
  }
  for (Task& task : tasks) {
    if (task.sequence->ScoresPrompt()) AddPromptQueries(task);
    if (task.assignment.replay > 0) AddReplay(task);
  }
  std::vector<Task*> penalized = verified_;
  std::erase_if(penalized,
                [](const Task* task) { return !task->sequence->request.sampling.Penalizes(); });
  history_.Update(penalized);
  return batch_;
}

// The root's row is there already. Node i takes the i-th entry after it, and the position of its
// depth.
void TargetPass::AddDraft(Task& task) {
  const Request& request = task.sequence->request;
  const int root = task.RootPosition();
  verified_.push_back(&task);
  task.first_logit_row = static_cast<int>(sampling_.size());
  items_.push_back({task.State(), task.first_logit_row, &task.draft, task.probabilities});

  const TokenId* history = history_.Of(*task.sequence);
  PrecedingText text = {history, static_cast<int>(request.prompt.size()), root + 1, history + root};
  const LogitEdits edits = history_.EditsOf(*task.sequence);
  const PathMasks masks = MakePathMasks(task.draft);
  for (int node = 0; node < task.draft.size; ++node) {
    const int position = root + DepthOf(masks[node]);
    if (node > 0) {
      batch_.layout.Add({position, root + node, root, masks[node]});
      batch_.tokens.push_back(task.draft.token[node]);
    }
    batch_.logit_rows.push_back(task.RootRow() + node);
    text.guess_mask = masks[node] & ~uint64_t{1};
    sampling_.push_back({request.sampling,
                         NoiseKey(request.sampling.seed, position + 1, NoiseUse::kTarget), text,
                         edits});
  }
}

// A row scores the token after it. What was scored before a preemption is not scored again.
void TargetPass::AddPromptQueries(Task& task) {
  Sequence& sequence = *task.sequence;
  const int first = std::max<int>(task.first_position, std::ssize(sequence.prompt_logprobs));
  const int end = std::min(task.RootPosition() + 1, sequence.Length() - 1);
  for (int position = first; position < end; ++position) {
    prompt_queries_.push_back({&task,
                               {static_cast<int32_t>(batch_.logit_rows.size()),
                                sequence.tokens[position + 1], *sequence.request.prompt_logprobs}});
    batch_.logit_rows.push_back(task.first_row + position - task.first_position);
  }
}

// Its pages may be shared, but they get the very bits that they have.
void TargetPass::AddReplay(Task& task) {
  task.first_replayed_row = batch_.layout.Size();
  batch_.layout.BeginGroup(task.pages, task.State().slot);
  const int first = task.sequence->residence->observed;
  for (int position = first; position < first + task.assignment.replay; ++position) {
    batch_.layout.Add(CausalRow(position));
    batch_.tokens.push_back(task.sequence->tokens[position]);
  }
}

}  // namespace outrider
