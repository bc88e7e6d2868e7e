#pragma once

#include <string>
#include <vector>

namespace outrider {

struct VocabularyEntry {
  // As tokenizer.json spells it. Empty for an id that it leaves undefined.
  std::string text;
  // One of its added_tokens.
  bool added = false;
};

// A tokenizer's tokens, by id. Empty for a dummy model that has no tokenizer.
using Vocabulary = std::vector<VocabularyEntry>;

}  // namespace outrider
