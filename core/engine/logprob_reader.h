#pragma once

#include <span>
#include <vector>

#include "core/engine/progress.h"
#include "core/engine/sequence.h"
#include "outrider/matrix.h"
#include "outrider/memory_needs.h"
#include "outrider/rows.h"
#include "outrider/sampler.h"

namespace outrider {

// Asks for the next of a sequence's prompt_logprobs.
struct PromptQuery {
  Task* task = nullptr;
  LogprobQuery query;
};

// Gives prompts and committed tokens their log-probabilities under the target's raw distribution.
// It costs nothing, and no wait, in a step where no request asks for them.
class LogprobReader {
 public:
  // The references must outlive it.
  LogprobReader(Device& device, Sampler& sampler, const PassLimits& limits, int vocabulary);

  static MemoryNeeds Needs(const PassLimits& limits, int vocabulary);

  void ScorePrompts(std::span<const PromptQuery> queries, const Matrix& logits);
  // Copies the rows that Fill may need, before the verifier overwrites them.
  void Save(std::span<Task* const> tasks, const Matrix& logits);
  // Likewise before the verifier, and with no wait of its own. Sets Task::top_tokens, with `count`
  // tokens each, which last until the next call.
  void QueueTopTokens(std::span<Task* const> tasks, const Matrix& logits, int count);
  // After the commit. progress[i] belongs to tasks[i].
  void Fill(std::span<Task* const> tasks, std::span<Progress> progress);

 private:
  std::vector<TokenLogprobs> Read(const Matrix& logits, std::span<const LogprobQuery> queries);

  Device& device_;
  Sampler& sampler_;
  DeviceMatrix raw_;
  DeviceArray<TokenLogprobs> results_;
  std::vector<TokenLogprobs> top_tokens_;
};

}  // namespace outrider
