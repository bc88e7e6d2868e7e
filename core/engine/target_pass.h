#pragma once

#include <span>
#include <vector>

#include "core/engine/device_history.h"
#include "core/engine/logprob_reader.h"
#include "core/engine/sequence.h"
#include "core/engine/state_cache.h"
#include "outrider/model.h"
#include "outrider/verifier.h"

namespace outrider {

// Lays a step's tasks out as the inputs of the target and the verifier. Keeps its buffers between
// steps. What it returns is valid until the next Build.
class TargetPass {
 public:
  // Both must outlive it.
  TargetPass(DeviceHistory& history, StateCache& states) : history_(history), states_(states) {}

  // Sets each task's first rows, and queues the history that penalties will read.
  const ForwardBatch& Build(std::span<Task> tasks);

  const ForwardBatch& Batch() const { return batch_; }
  // The tasks that reach the end of their known tokens, in the order of the verifier's items.
  std::span<Task* const> Verified() const { return verified_; }
  std::span<SampleRow> Sampling() { return sampling_; }
  VerifyBatch ForVerifier(const Matrix& logits) const {
    return {items_, logits.Rows(0, static_cast<int>(sampling_.size())), sampling_};
  }
  // Whether some row has no logits, as those of a prompt do.
  bool SkipsLogits() const { return std::ssize(batch_.logit_rows) < batch_.layout.Size(); }
  // The position of the token that a row of the logits scores.
  int ScoredPosition(int logit_row) const {
    return batch_.layout.rows[batch_.logit_rows[logit_row]].position + 1;
  }
  // Their rows of the logits follow the verifier's.
  std::span<const PromptQuery> PromptQueries() const { return prompt_queries_; }

 private:
  void AddDraft(Task& task);
  void AddPromptQueries(Task& task);
  void AddReplay(Task& task);

  DeviceHistory& history_;
  StateCache& states_;
  ForwardBatch batch_;
  std::vector<Task*> verified_;
  std::vector<VerifyItem> items_;
  std::vector<SampleRow> sampling_;
  std::vector<PromptQuery> prompt_queries_;
};

}  // namespace outrider
