#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "server/text/grammar/grammar_cache.h"
#include "server/text/grammar/grammar_compiler.h"

namespace outrider {

// There is no room for a grammar now, and there may be later: a 503. The message is for the client.
class GrammarsBusy : public Error {
 public:
  using Error::Error;
};

struct CompileLimits {
  struct Lane {
    size_t threads;
    // For each grammar.
    std::chrono::milliseconds cpu_time;
    int niceness;
  };

  // Only trying tells what a grammar costs. One that outlasts a lane starts over in the next, so
  // that it holds no thread or memory while it waits. One that outlasts the last is refused.
  std::array<Lane, 3> lanes = {{{2, std::chrono::milliseconds(10), 0},
                                {1, std::chrono::milliseconds(150), 10},
                                {1, std::chrono::seconds(60), 19}}};
  // Grammars that are being compiled or wait for it, and the bytes of their text.
  size_t unfinished = 256;
  size_t unfinished_bytes = 16 << 20;
  // For compiled grammars, whether they are held or only cached.
  size_t cache_bytes = size_t{512} << 20;
};

// Compiles grammars on threads of its own, and keeps those used most lately. Thread-safe.
// Destroying it drops all that are unfinished, and calls no further Done.
class CompileQueue {
 public:
  // Once told to give up, it should return or throw soon.
  using Compile = std::function<CompiledGrammar(const GrammarSpec&, const GiveUp&)>;
  // Gets the constraint, or else GrammarsBusy, GrammarError or what Compile threw. It must not
  // throw.
  using Done = std::function<void(std::shared_ptr<const Constraint>, std::exception_ptr)>;

  explicit CompileQueue(Compile compile, CompileLimits limits = {});
  ~CompileQueue();

  // Calls `done` once: at once for a cached grammar, and else on one of its threads or in another
  // call of Submit. If `abandoned` is stopped first, `done` is destroyed there and then instead,
  // and a grammar that nobody waits for is dropped. If too many are unfinished, the slowest of the
  // others gets GrammarsBusy. Throws GrammarError for one that is too large.
  void Submit(GrammarSpec spec, std::stop_token abandoned, Done done);
  // Drops all that are unfinished, which get GrammarsBusy. Submit then throws that.
  void Close();

 private:
  struct Job;
  struct Asker {
    Done done;
    bool has_left = false;
    // Null unless it waits.
    Job* job = nullptr;
    // Destroying it waits for its call, which takes the mutex.
    std::optional<std::stop_callback<std::function<void()>>> on_leaving;
  };
  using Askers = std::list<Asker>;
  struct Lane {
    std::deque<std::shared_ptr<Job>> waiting;
    std::condition_variable wake;
    std::vector<std::thread> threads;
  };

  Askers RemoveAll();
  void Leave(Asker& asker);
  void Work(size_t lane);
  void Attempt(const std::shared_ptr<Job>& job, size_t lane);
  // These three need the mutex.
  void Enqueue(const std::shared_ptr<Job>& job, size_t lane);
  Askers Remove(Job& job);
  Askers MakeRoom(size_t bytes);

  const Compile compile_;
  const CompileLimits limits_;
  std::mutex mutex_;
  bool stopping_ = false;
  uint64_t jobs_ = 0;
  // By views of their keys.
  std::unordered_map<std::string_view, std::shared_ptr<Job>> unfinished_;
  size_t unfinished_bytes_ = 0;
  std::array<Lane, std::tuple_size_v<decltype(CompileLimits::lanes)>> lanes_;
  GrammarCache cache_;
};

}  // namespace outrider
