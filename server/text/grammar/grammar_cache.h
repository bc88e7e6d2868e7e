#pragma once

#include <list>
#include <string>
#include <string_view>
#include <unordered_map>

#include "server/text/grammar/grammar_compiler.h"

namespace outrider {

// Has every compiled grammar that anyone holds, and in the rest of its budget those used most
// lately. For one thread at a time.
class GrammarCache {
 public:
  explicit GrammarCache(size_t bytes) : budget_(bytes) {}

  // Null if it is not there.
  std::shared_ptr<const Constraint> Find(std::string_view key);
  // `key` must be new. Returns false if those that are held leave no room. They may fill the last
  // quarter only if they are small: under 1/2,048 of the budget.
  bool Add(std::string key, CompiledGrammar grammar);

 private:
  struct Entry {
    std::string key;
    CompiledGrammar grammar;
  };

  const size_t budget_;
  size_t bytes_ = 0;
  // The latest used comes first. The index views their keys.
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
};

}  // namespace outrider
