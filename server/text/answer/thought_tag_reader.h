#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/text/answer/markup.h"
#include "server/text/answer/stretch_reader.h"

namespace outrider {

// For a form that puts a thought between two markers.
class ThoughtTagReader final : public StretchReader {
 public:
  explicit ThoughtTagReader(const StretchOptions& options);

  bool IsThinking() const override {
    return place_ == Place::kThought || (place_ == Place::kStart && has_begun_);
  }

 private:
  enum class Place { kStart, kThought, kAnswer, kRestOfAnswer };

  bool Read() override;
  bool ReadTrimming();
  bool ReadStart();
  bool ReadThought();
  bool ReadAnswer();
  // Takes the text before the first of `markers`. Returns whether one comes next.
  bool TakeUpTo(Stretch::Kind kind, std::span<const std::string_view> markers);
  void BeginThought(size_t bytes);
  void BeginAnswer();

  const ThoughtForm& form_;
  bool has_begun_;
  // Whether markers count after the first thought too.
  bool recurs_;
  std::string end_of_line_;
  std::vector<std::string_view> answer_markers_;
  Place place_;
  // What may come next as markup, with the first of it last.
  std::vector<std::string_view> trimmings_;
};

}  // namespace outrider
