#include "core/engine/token_masks.h"

#include <algorithm>
#include <atomic>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <future>
#include <set>
#include <thread>

#include "core/engine/thread_time.h"

namespace outrider {
namespace {

// Fewer requests are done before a helper would wake.
constexpr size_t kJobsForAHelper = 4;
// The longest that a step waits for one request's masks, and for those of all.
constexpr std::chrono::nanoseconds kMostMaskTime = std::chrono::milliseconds(10);
constexpr std::chrono::nanoseconds kStepMaskTime = std::chrono::milliseconds(40);

size_t MostHelpers() {
  static const size_t count = std::clamp(std::thread::hardware_concurrency() / 2, 1U, 7U);
  return count;
}

bool TakeMask(GrammarState& grammar, std::span<uint32_t> mask, const GiveUp& give_up) {
  if (!grammar.Lags()) return !give_up() && grammar.Matcher().FillMask(mask, give_up);
  std::ranges::copy(grammar.Mask(), mask.begin());
  return !grammar.Mask().empty();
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
    if (!task->sequence->grammar) continue;
    jobs.push_back({task, rows.subspan(task->first_logit_row), words});
    words += task->draft.size * words_;
  }
  if (jobs.empty()) return;
  if (masks_.size() < words) masks_.resize(words);

  std::vector<std::future<void>> helping(std::min(jobs.size() / kJobsForAHelper, MostHelpers()));
  const auto length = std::clamp<std::chrono::nanoseconds>(
      kStepMaskTime * (std::ssize(helping) + 1) / std::ssize(jobs), kLeastMaskTime, kMostMaskTime);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < jobs.size(); index = next++) {
      TimeSlice slice(length);
      Walk(jobs[index], 0, [&] { return slice.IsOver(); });
    }
  };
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

void TokenMasks::ServeLaggards(std::span<Sequence* const> running) const {
  std::set<RequestId> busy_groups;
  for (const Sequence* sequence : running) {
    if (!sequence->Lags()) continue;
    sequence->grammar->CollectMask();
    if (sequence->grammar->IsMakingMask()) busy_groups.insert(sequence->group);
  }
  for (const Sequence* sequence : running) {
    if (sequence->Paused() && busy_groups.insert(sequence->group).second) {
      sequence->grammar->StartMask(static_cast<int>(words_));
    }
  }
}

void TokenMasks::AwaitLaggard(std::span<Sequence* const> running) {
  for (const Sequence* sequence : running) {
    if (sequence->Lags() && sequence->grammar->IsMakingMask()) {
      // Briefly, since new requests wait meanwhile.
      return sequence->grammar->CollectMask(std::chrono::milliseconds(1));
    }
  }
}

void TokenMasks::Walk(const Job& job, int node, const GiveUp& give_up) {
  const Draft& draft = job.task->draft;
  GrammarState& grammar = *job.task->sequence->grammar;
  const size_t first_word = job.first_word + node * words_;
  const std::span mask = std::span(masks_).subspan(first_word, words_);
  if (!TakeMask(grammar, mask, give_up)) {
    job.task->late |= uint64_t{1} << node;
    if (node == 0) grammar.BeginToLag();
    return;
  }
  if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) {
    job.task->dead_ends |= uint64_t{1} << node;
    return;
  }
  job.rows[node].edits.allowed = device_masks_.Data() + first_word;
  for (int child = node + 1; child < draft.size; ++child) {
    if (draft.parent[child] != node || !grammar.Matcher().Accept(draft.token[child])) continue;
    Walk(job, child, give_up);
    grammar.Matcher().Undo();
  }
}

}  // namespace outrider
