#include "server/text/grammar/compile_queue.h"

#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <boost/json/serialize.hpp>

namespace outrider {
namespace {

namespace json = boost::json;

constexpr int kNiceness = 10;

// Has all of the spec, since an error that is shared names its fields too.
std::string KeyOf(const GrammarSpec& spec) {
  std::string key = fmt::format("{} {} {} {} {} ", static_cast<int>(spec.thinking),
                                static_cast<int>(spec.call_form), spec.several_calls,
                                spec.free_text, spec.content_field);
  if (spec.json) key += "json" + json::serialize(*spec.json);
  if (spec.regex) key += "regex" + json::serialize(json::string(*spec.regex));
  key += json::serialize(json::array(spec.choices.begin(), spec.choices.end()));
  for (const ToolSchema& tool : spec.tools) {
    key += json::serialize(json::array{tool.name, tool.parameters.field, tool.parameters.schema});
  }
  return key;
}

}  // namespace

CompileQueue::CompileQueue(Compile compile, CompileLimits limits)
    : compile_(std::move(compile)), limits_(limits) {}

CompileQueue::~CompileQueue() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

bool CompileQueue::Submit(GrammarSpec spec, Done done) {
  std::string key = KeyOf(spec);
  if (key.size() > kMaxGrammarBytes) {
    throw GrammarError(spec.HasContent() ? spec.content_field : "tools",
                       fmt::format("a grammar may have at most {} bytes", kMaxGrammarBytes));
  }
  std::unique_lock lock(mutex_);
  if (const auto found = index_.find(key); found != index_.end()) {
    cache_.splice(cache_.begin(), cache_, found->second);
    std::shared_ptr<const Constraint> constraint = cache_.front().grammar.constraint;
    lock.unlock();
    done(std::move(constraint), nullptr);
    return true;
  }
  if (!askers_.contains(key)) {
    if (askers_.size() >= limits_.unfinished) return false;
    if (threads_.size() < std::min(askers_.size() + 1, limits_.threads)) {
      threads_.emplace_back(&CompileQueue::Work, this);
    }
    waiting_.emplace_back(key, std::move(spec));
    wake_.notify_one();
  }
  askers_[key].push_back(std::move(done));
  return true;
}

void CompileQueue::Work() {
  // On Linux this is for the thread and those that it starts. Failing costs only fairness.
  setpriority(PRIO_PROCESS, gettid(), kNiceness);
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    auto [key, spec] = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();

    CompiledGrammar grammar;
    std::exception_ptr error;
    try {
      grammar = compile_(spec);
    } catch (const std::exception&) {
      error = std::current_exception();
    }

    lock.lock();
    const std::vector<Done> askers = std::move(askers_.extract(key).mapped());
    if (!error) Keep(std::move(key), grammar);
    lock.unlock();
    for (const Done& done : askers) done(grammar.constraint, error);
  }
}

void CompileQueue::Keep(std::string key, CompiledGrammar grammar) {
  cached_bytes_ += grammar.bytes += key.size();
  cache_.push_front({std::move(key), std::move(grammar)});
  index_[cache_.front().key] = cache_.begin();
  while (cached_bytes_ > limits_.cache_bytes) {
    cached_bytes_ -= cache_.back().grammar.bytes;
    index_.erase(cache_.back().key);
    cache_.pop_back();
  }
}

}  // namespace outrider
