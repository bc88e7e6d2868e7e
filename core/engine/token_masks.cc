#include "core/engine/token_masks.h"

#include <algorithm>
#include <atomic>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <future>
#include <thread>

namespace outrider {
namespace {

// Fewer requests are done before a helper would wake.
constexpr size_t kJobsForAHelper = 4;

size_t MostHelpers() {
  static const size_t count = std::clamp(std::thread::hardware_concurrency() / 2, 1U, 7U);
  return count;
}

}  // namespace

TokenMasks::TokenMasks(Device& device, const PassLimits& limits, int vocabulary)
    : words_(MaskWords(vocabulary)), device_masks_(device, limits.logit_rows * words_) {}

TokenMasks::~TokenMasks() = default;

MemoryNeeds TokenMasks::Needs(const PassLimits& limits, int vocabulary) {
  return {.workspace_bytes = sizeof(uint32_t) * limits.logit_rows * MaskWords(vocabulary)};
}

void TokenMasks::Apply(std::span<Task* const> tasks, std::span<SampleRow> rows) {
  std::vector<Job> jobs;
  size_t words = 0;
  for (Task* task : tasks) {
    if (!task->sequence->matcher) continue;
    jobs.push_back({task, rows.subspan(task->first_logit_row), words});
    words += task->draft.size * words_;
  }
  if (jobs.empty()) return;
  if (masks_.size() < words) masks_.resize(words);

  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < jobs.size(); index = next++) Walk(jobs[index], 0);
  };
  std::vector<std::future<void>> helping(std::min(jobs.size() / kJobsForAHelper, MostHelpers()));
  if (!helping.empty() && !helpers_)
    helpers_ = std::make_unique<boost::asio::thread_pool>(MostHelpers());
  for (std::future<void>& help : helping) {
    std::packaged_task<void()> task(work);
    help = task.get_future();
    boost::asio::post(*helpers_, [task = std::move(task)]() mutable { task(); });
  }
  work();
  for (std::future<void>& help : helping) help.get();
  device_masks_.Upload(std::span(masks_).first(words));
}

void TokenMasks::Walk(const Job& job, int node) {
  const Draft& draft = job.task->draft;
  ConstraintMatcher& matcher = *job.task->sequence->matcher;
  const size_t first_word = job.first_word + node * words_;
  const std::span mask = std::span(masks_).subspan(first_word, words_);
  matcher.FillMask(mask, [] { return false; });
  if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) {
    job.task->dead_ends |= uint64_t{1} << node;
    return;
  }
  job.rows[node].edits.allowed = device_masks_.Data() + first_word;
  for (int child = node + 1; child < draft.size; ++child) {
    if (draft.parent[child] != node || !matcher.Accept(draft.token[child])) continue;
    Walk(job, child);
    matcher.Undo();
  }
}

}  // namespace outrider
