#include "core/engine/logprob_reader.h"

#include <algorithm>
#include <vector>

namespace outrider {
namespace {

bool Asks(const Task* task) { return task->sequence->request.top_logprobs.has_value(); }

}  // namespace

LogprobReader::LogprobReader(Device& device, Sampler& sampler, const PassLimits& limits,
                             int vocabulary)
    : device_(device),
      sampler_(sampler),
      raw_(device, DType::kFloat32, limits.logit_rows, vocabulary),
      results_(device, limits.logit_rows) {}

MemoryNeeds LogprobReader::Needs(const PassLimits& limits, int vocabulary) {
  return {.workspace_bytes = DeviceMatrix::Bytes(DType::kFloat32, limits.logit_rows, vocabulary) +
                             limits.logit_rows * sizeof(TokenLogprobs)};
}

void LogprobReader::ScorePrompts(std::span<const PromptQuery> queries, const Matrix& logits) {
  if (queries.empty()) return;
  std::vector<LogprobQuery> plain(queries.size());
  std::ranges::transform(queries, plain.begin(), &PromptQuery::query);
  const std::vector<TokenLogprobs> results = Read(logits, plain);
  for (size_t i = 0; i < queries.size(); ++i) {
    queries[i].task->sequence->prompt_logprobs.push_back(results[i]);
  }
}

// One copy for each run of neighbours that ask.
void LogprobReader::Save(std::span<Task* const> tasks, const Matrix& logits) {
  auto begin = std::ranges::find_if(tasks, Asks);
  while (begin != tasks.end()) {
    const auto end = std::find_if_not(begin, tasks.end(), Asks);
    const int first_row = (*begin)->first_logit_row;
    const int end_row = end == tasks.end() ? logits.rows : (*end)->first_logit_row;
    device_.Copy(raw_.View().Row<float>(first_row), logits.Row<float>(first_row),
                 DeviceMatrix::Bytes(DType::kFloat32, end_row - first_row, logits.columns));
    begin = std::find_if(end, tasks.end(), Asks);
  }
}

// Requests that only decode are left out, so that they cost what they would with no proposer.
void LogprobReader::QueueTopTokens(std::span<Task* const> tasks, const Matrix& logits, int count) {
  if (count == 0) return;
  top_tokens_.resize(results_.Size());
  std::vector<LogprobQuery> queries;
  for (Task* task : tasks) {
    const Draft& draft = task->draft;
    if (draft.size == 1 && task->report.planned_depth == 0 && !task->sequence->request.warm_start)
      continue;
    task->top_tokens = std::span(top_tokens_).subspan(queries.size(), draft.size);
    for (int node = 0; node < draft.size; ++node)
      queries.push_back({task->first_logit_row + node, draft.token[node], count});
  }
  if (queries.empty()) return;
  sampler_.Logprobs(logits, queries, results_.Data());
  results_.Download(std::span(top_tokens_).first(queries.size()));
}

void LogprobReader::Fill(std::span<Task* const> tasks, std::span<Progress> progress) {
  std::vector<LogprobQuery> queries;
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (!Asks(tasks[i])) continue;
    const Task& task = *tasks[i];
    // The last kept rows are the root and the accepted path, and each scored the token after it.
    const auto rows = std::span(task.kept_rows).last(progress[i].tokens.size());
    for (size_t n = 0; n < rows.size(); ++n) {
      queries.push_back({task.first_logit_row + rows[n] - task.RootRow(), progress[i].tokens[n],
                         *task.sequence->request.top_logprobs});
    }
  }
  if (queries.empty()) return;

  const std::vector<TokenLogprobs> results = Read(raw_.View(), queries);
  auto next = results.begin();
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (!Asks(tasks[i])) continue;
    progress[i].logprobs.assign(next, next + std::ssize(progress[i].tokens));
    next += std::ssize(progress[i].tokens);
  }
}

std::vector<TokenLogprobs> LogprobReader::Read(const Matrix& logits,
                                               std::span<const LogprobQuery> queries) {
  std::vector<TokenLogprobs> results(queries.size());
  sampler_.Logprobs(logits, queries, results_.Data());
  results_.Download(results);
  device_.Wait();
  return results;
}

}  // namespace outrider
