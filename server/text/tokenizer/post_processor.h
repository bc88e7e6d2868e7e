#pragma once

#include <vector>

#include "outrider/types.h"
#include "runtime/checkpoint/json_field.h"

namespace outrider {

// tokenizer.json's "post_processor": the special tokens that go around one text.
struct PostProcessor {
  // Throws Error for a component other than TemplateProcessing and ByteLevel, or for an id that is
  // not below `vocabulary_size`.
  static PostProcessor Read(const JsonField& field, int vocabulary_size);

  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

}  // namespace outrider
