#include "core/token_masks.h"

namespace outrider {

TokenMasks::TokenMasks(Device& device, const PassLimits& limits, int vocabulary)
    : words_(MaskWords(vocabulary)),
      device_masks_(device, limits.logit_rows * words_),
      masks_(device_masks_.Size()) {}

MemoryNeeds TokenMasks::Needs(const PassLimits& limits, int vocabulary) {
  return {.workspace_bytes = sizeof(uint32_t) * limits.logit_rows * MaskWords(vocabulary)};
}

void TokenMasks::Apply(std::span<Task* const> tasks, std::span<SampleRow> rows) {
  used_words_ = 0;
  for (const Task* task : tasks) {
    if (task->sequence->matcher) Walk(*task, 0, rows.subspan(task->first_logit_row));
  }
  if (used_words_ > 0) device_masks_.Upload(std::span(masks_).first(used_words_));
}

void TokenMasks::Walk(const Task& task, int node, std::span<SampleRow> rows) {
  ConstraintMatcher& matcher = *task.sequence->matcher;
  const std::span mask = std::span(masks_).subspan(used_words_, words_);
  matcher.FillMask(mask);
  rows[node].edits.allowed = device_masks_.Data() + used_words_;
  used_words_ += words_;
  for (int child = node + 1; child < task.draft.size; ++child) {
    if (task.draft.parent[child] != node || !matcher.Accept(task.draft.token[child])) continue;
    Walk(task, child, rows);
    matcher.Undo();
  }
}

}  // namespace outrider
