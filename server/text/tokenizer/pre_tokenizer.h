#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "runtime/checkpoint/json_field.h"
#include "server/text/tokenizer/splitter.h"

namespace outrider {

// tokenizer.json's "pre_tokenizer": Split, Digits, ByteLevel and Metaspace. It cuts text into the
// words that merges never cross, spelled as the vocabulary spells them. Immutable and thread-safe.
class PreTokenizer {
 public:
  // Throws Error for any other component.
  explicit PreTokenizer(const JsonField& field);

  // `at_start` says that nothing, not even an added token, comes before `text` in the input.
  void Split(std::string_view text, bool at_start, const PieceSink& sink) const {
    SplitFrom(0, text, at_start, sink);
  }

 private:
  using Step = std::function<void(std::string_view text, bool at_start, const PieceSink& sink)>;

  void AddSplit(Splitter splitter);
  void AddByteLevel(const JsonField& field);
  void AddMetaspace(const JsonField& field);
  void SplitFrom(size_t step, std::string_view text, bool at_start, const PieceSink& sink) const;

  std::vector<Step> steps_;
};

}  // namespace outrider
