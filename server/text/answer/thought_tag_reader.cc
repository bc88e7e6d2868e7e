#include "server/text/answer/thought_tag_reader.h"

#include <array>

namespace outrider {

ThoughtTagReader::ThoughtTagReader(const StretchOptions& options)
    : form_(*options.form),
      has_begun_(options.thinking == Thinking::kBegun),
      recurs_(form_.is_always_parsed && !options.has_grammar),
      end_of_line_(std::string(form_.ends_own_line ? "\n" : "").append(form_.end)),
      answer_markers_(options.call_openings),
      place_(options.thinking != Thinking::kNone || form_.is_always_parsed ? Place::kStart
                                                                           : Place::kRestOfAnswer) {
  answer_markers_.insert(answer_markers_.end(), {form_.begin, form_.end});
}

bool ThoughtTagReader::Read() {
  if (!trimmings_.empty()) return ReadTrimming();
  if (place_ == Place::kStart) return ReadStart();
  if (place_ == Place::kThought) return ReadThought();
  if (place_ == Place::kAnswer) return ReadAnswer();
  Take(Stretch::Kind::kAnswer, Rest().size());
  return true;
}

bool ThoughtTagReader::ReadTrimming() {
  const std::string_view next = trimmings_.back();
  if (Rest().starts_with(next)) {
    Take(Stretch::Kind::kMarkup, next.size());
  } else if (!IsLast() && next.starts_with(Rest())) {
    return false;
  }
  trimmings_.pop_back();
  return true;
}

bool ThoughtTagReader::ReadStart() {
  const std::string_view text = WithoutLeadingSpace(Rest());
  if (text.starts_with(form_.begin)) {
    BeginThought(Rest().size() - text.size() + form_.begin.size());
  } else if (!IsLast() && form_.begin.starts_with(text)) {
    return false;
  } else if (has_begun_) {
    place_ = Place::kThought;
  } else {
    BeginAnswer();
  }
  return true;
}

bool ThoughtTagReader::ReadThought() {
  const std::array<std::string_view, 3> markers = {form_.end, end_of_line_, form_.begin};
  if (!TakeUpTo(Stretch::Kind::kThought, std::span(markers).first(recurs_ ? 3 : 2))) return false;
  if (Rest().starts_with(form_.begin)) {
    BeginThought(form_.begin.size());
    return true;
  }
  Take(Stretch::Kind::kMarkup, Rest().find(form_.end) + form_.end.size());
  trimmings_.assign(form_.newlines_after, "\n");
  BeginAnswer();
  return true;
}

bool ThoughtTagReader::ReadAnswer() {
  if (!TakeUpTo(Stretch::Kind::kAnswer, answer_markers_)) return false;
  if (Rest().starts_with(form_.begin)) {
    BeginThought(form_.begin.size());
  } else if (Rest().starts_with(form_.end)) {
    Take(Stretch::Kind::kMarkup, form_.end.size());
  } else {
    place_ = Place::kRestOfAnswer;
  }
  return true;
}

bool ThoughtTagReader::TakeUpTo(Stretch::Kind kind, std::span<const std::string_view> markers) {
  const std::string_view rest = Rest();
  for (size_t at = 0; at < rest.size(); ++at) {
    const Match match = BeginsWithAny(rest.substr(at), markers);
    if (match == Match::kNo || (match == Match::kNotYet && IsLast())) continue;
    Take(kind, at);
    return match == Match::kYes;
  }
  Take(kind, rest.size());
  return false;
}

void ThoughtTagReader::BeginThought(size_t bytes) {
  Take(Stretch::Kind::kMarkup, bytes);
  if (!form_.label.empty()) trimmings_ = {"\n", form_.label};
  place_ = Place::kThought;
}

void ThoughtTagReader::BeginAnswer() { place_ = recurs_ ? Place::kAnswer : Place::kRestOfAnswer; }

}  // namespace outrider
