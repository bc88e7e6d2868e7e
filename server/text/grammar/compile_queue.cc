#include "server/text/grammar/compile_queue.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <boost/json/serialize.hpp>
#include <tuple>

#include "core/engine/thread_time.h"
#include "server/text/json.h"

namespace outrider {
namespace {

namespace json = boost::json;

// Has all of the spec but its tenant, since an error that is shared names its fields too.
std::string KeyOf(const GrammarSpec& spec) {
  std::string key = fmt::format("{} {} {} {} {} {} ", static_cast<int>(spec.thinking),
                                spec.thought_form->begin, static_cast<const void*>(spec.call_form),
                                spec.several_calls, spec.free_text, spec.content_field);
  if (spec.json) key += "json" + json::serialize(*spec.json);
  if (spec.regex) key += "regex" + JsonString(*spec.regex);
  if (spec.ebnf) key += fmt::format("ebnf{} {}", spec.ebnf->size(), *spec.ebnf);
  key += json::serialize(json::array(spec.choices.begin(), spec.choices.end()));
  for (const ToolSchema& tool : spec.tools) {
    key += json::serialize(json::array{tool.name, tool.parameters.field, tool.parameters.schema});
  }
  return key;
}

constexpr const char* kClosed = "the server is shutting down";

}  // namespace

struct CompileQueue::Job {
  std::string key;
  GrammarSpec spec;
  // Later ones have higher numbers.
  uint64_t number = 0;
  size_t lane = 0;
  Askers askers;
  std::atomic<bool> removed = false;
};

CompileQueue::CompileQueue(Compile compile, CompileLimits limits)
    : compile_(std::move(compile)), limits_(limits), cache_(limits.cache_bytes) {}

CompileQueue::Askers CompileQueue::RemoveAll() {
  Askers askers;
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  while (!unfinished_.empty()) askers.splice(askers.end(), Remove(*unfinished_.begin()->second));
  return askers;
}

void CompileQueue::Close() {
  for (const Asker& asker : RemoveAll()) {
    asker.done(nullptr, std::make_exception_ptr(GrammarsBusy(kClosed)));
  }
}

CompileQueue::~CompileQueue() {
  RemoveAll();
  for (Lane& lane : lanes_) {
    lane.wake.notify_all();
    for (std::thread& thread : lane.threads) thread.join();
  }
}

void CompileQueue::Submit(GrammarSpec spec, std::stop_token abandoned, Done done) {
  std::string key = KeyOf(spec);
  if (key.size() > kMaxGrammarBytes) {
    throw GrammarError(spec.MainField(),
                       fmt::format("a grammar may have at most {} bytes", kMaxGrammarBytes));
  }
  key.insert(0, fmt::format("{} {}", spec.tenant.size(), spec.tenant));
  Askers newcomer;
  Askers refused;
  Asker& asker = newcomer.emplace_back();
  asker.done = std::move(done);
  asker.on_leaving.emplace(std::move(abandoned), [this, &asker] { Leave(asker); });

  std::unique_lock lock(mutex_);
  if (asker.has_left) return;
  if (stopping_) throw GrammarsBusy(kClosed);
  if (std::shared_ptr<const Constraint> constraint = cache_.Find(key)) {
    lock.unlock();
    return asker.done(std::move(constraint), nullptr);
  }
  if (const auto found = unfinished_.find(key); found != unfinished_.end()) {
    asker.job = found->second.get();
  } else {
    const auto job = std::make_shared<Job>();
    job->key = std::move(key);
    job->spec = std::move(spec);
    job->number = ++jobs_;
    Enqueue(job, 0);
    refused = MakeRoom(job->key.size());
    unfinished_[job->key] = job;
    unfinished_bytes_ += job->key.size();
    asker.job = job.get();
  }
  asker.job->askers.splice(asker.job->askers.end(), newcomer);
  lock.unlock();
  for (const Asker& other : refused) {
    other.done(nullptr, std::make_exception_ptr(GrammarsBusy(
                            "too many slow grammars are waiting to be compiled: try again later")));
  }
}

void CompileQueue::Leave(Asker& asker) {
  Askers gone;
  const std::lock_guard lock(mutex_);
  asker.has_left = true;
  Job* const job = asker.job;
  if (job == nullptr) return;
  const auto is_it = [&](const Asker& other) { return &other == &asker; };
  gone.splice(gone.end(), job->askers, std::ranges::find_if(job->askers, is_it));
  if (job->askers.empty()) Remove(*job);
}

void CompileQueue::Enqueue(const std::shared_ptr<Job>& job, size_t lane) {
  // Threads start at first use, so that a server with no grammars has none.
  while (lanes_[lane].threads.size() < limits_.lanes[lane].threads) {
    lanes_[lane].threads.emplace_back(&CompileQueue::Work, this, lane);
  }
  job->lane = lane;
  // A newcomer is not to wait behind a burst. In the last lane, each is sure of its turn instead.
  std::deque<std::shared_ptr<Job>>& waiting = lanes_[lane].waiting;
  const bool newest_first = lane + 1 < lanes_.size();
  const auto goes_later = [&](const auto& other) {
    return (other->number < job->number) == newest_first;
  };
  waiting.insert(std::ranges::find_if(waiting, goes_later), job);
  lanes_[lane].wake.notify_one();
}

// It may destroy the job.
CompileQueue::Askers CompileQueue::Remove(Job& job) {
  job.removed = true;
  Askers askers = std::move(job.askers);
  for (Asker& asker : askers) asker.job = nullptr;
  unfinished_bytes_ -= job.key.size();
  std::erase_if(lanes_[job.lane].waiting, [&](const auto& other) { return other.get() == &job; });
  unfinished_.erase(unfinished_.find(job.key));
  return askers;
}

CompileQueue::Askers CompileQueue::MakeRoom(size_t bytes) {
  // Within a lane, size counts only where bytes are short. Else the oldest goes.
  const auto cost = [&](const auto& entry) {
    const Job& job = *entry.second;
    const bool by_size = unfinished_bytes_ + bytes > limits_.unfinished_bytes;
    return std::tuple(job.lane, by_size ? job.key.size() : 0, jobs_ - job.number);
  };
  Askers refused;
  while (!unfinished_.empty() && (unfinished_.size() >= limits_.unfinished ||
                                  unfinished_bytes_ + bytes > limits_.unfinished_bytes)) {
    refused.splice(refused.end(), Remove(*std::ranges::max_element(unfinished_, {}, cost)->second));
  }
  return refused;
}

void CompileQueue::Work(size_t lane) {
  LowerThreadPriority(limits_.lanes[lane].niceness);
  std::deque<std::shared_ptr<Job>>& waiting = lanes_[lane].waiting;
  while (true) {
    std::unique_lock lock(mutex_);
    lanes_[lane].wake.wait(lock, [&] { return stopping_ || !waiting.empty(); });
    if (stopping_) return;
    const std::shared_ptr<Job> job = std::move(waiting.front());
    waiting.pop_front();
    lock.unlock();
    Attempt(job, lane);
  }
}

void CompileQueue::Attempt(const std::shared_ptr<Job>& job, size_t lane) {
  const std::chrono::milliseconds cpu_time = limits_.lanes[lane].cpu_time;
  const auto deadline = ThreadTime() + cpu_time;
  bool late = false;
  CompiledGrammar grammar;
  std::exception_ptr error;
  try {
    grammar = compile_(job->spec, [&] {
      late = ThreadTime() > deadline;
      return late || job->removed;
    });
  } catch (const std::exception&) {
    error = std::current_exception();
  }

  Askers askers;
  std::unique_lock lock(mutex_);
  if (job->removed) return;
  try {
    if (late && lane + 1 < lanes_.size()) return Enqueue(job, lane + 1);
    if (late) {
      throw GrammarError(job->spec.MainField(),
                         fmt::format("it takes more than {} seconds to compile",
                                     std::chrono::duration<double>(cpu_time).count()));
    }
    if (!error && !cache_.Add(job->key, grammar)) {
      throw GrammarsBusy(
          "the grammars of other requests leave no room for this one: try again later");
    }
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  askers = Remove(*job);
  lock.unlock();
  for (const Asker& asker : askers) asker.done(error ? nullptr : grammar.constraint, error);
}

}  // namespace outrider
