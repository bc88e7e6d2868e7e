#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "server/text/grammar/grammar_compiler.h"

namespace outrider {

struct CompileLimits {
  // Enough that a few slow grammars leave the others a thread.
  size_t threads = 8;
  // Grammars that are being compiled, or wait for it.
  size_t unfinished = 256;
  size_t cache_bytes = size_t{512} << 20;
};

// Compiles grammars on threads of its own, at a low priority, and keeps those used most lately.
// Thread-safe. Destroying it waits for the compilations under way, and drops those that wait.
class CompileQueue {
 public:
  using Compile = std::function<CompiledGrammar(const GrammarSpec&)>;
  // Gets the constraint, or else what Compile threw. It must not throw.
  using Done = std::function<void(std::shared_ptr<const Constraint>, std::exception_ptr)>;

  explicit CompileQueue(Compile compile, CompileLimits limits = {});
  ~CompileQueue();

  // Calls `done` once: at once for a cached grammar, and else on one of its threads. Returns false,
  // and never calls it, if too many are unfinished. Throws GrammarError for one that is too large.
  bool Submit(GrammarSpec spec, Done done);

 private:
  struct Entry {
    std::string key;
    CompiledGrammar grammar;
  };

  void Work();
  void Keep(std::string key, CompiledGrammar grammar);

  const Compile compile_;
  const CompileLimits limits_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::deque<std::pair<std::string, GrammarSpec>> waiting_;
  // For each unfinished grammar, all who asked for it.
  std::unordered_map<std::string, std::vector<Done>> askers_;
  // The latest used comes first. The index views their keys.
  std::list<Entry> cache_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
  size_t cached_bytes_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace outrider
