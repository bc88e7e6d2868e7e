#include "server/text/grammar/grammar_cache.h"

namespace outrider {

std::shared_ptr<const Constraint> GrammarCache::Find(std::string_view key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return entries_.front().grammar.constraint;
}

bool GrammarCache::Add(std::string key, CompiledGrammar grammar) {
  grammar.bytes += key.size();
  const size_t limit = grammar.bytes < budget_ / 2048 ? budget_ : budget_ / 4 * 3;
  for (auto entry = entries_.end(); bytes_ + grammar.bytes > limit;) {
    if (entry == entries_.begin()) return false;
    // Dropping one that is held would free nothing.
    if ((--entry)->grammar.constraint.use_count() > 1) continue;
    bytes_ -= entry->grammar.bytes;
    index_.erase(entry->key);
    entry = entries_.erase(entry);
  }
  bytes_ += grammar.bytes;
  entries_.push_front({std::move(key), std::move(grammar)});
  index_[entries_.front().key] = entries_.begin();
  return true;
}

}  // namespace outrider
