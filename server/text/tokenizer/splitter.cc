#include "server/text/tokenizer/splitter.h"

#include <utility>

#include "outrider/error.h"
#include "server/text/tokenizer/fields.h"

namespace outrider {
namespace {

using Behavior = Splitter::Behavior;

constexpr std::pair<std::string_view, Behavior> kBehaviors[] = {
    {"Isolated", Behavior::kIsolated},
    {"Removed", Behavior::kRemoved},
    {"MergedWithPrevious", Behavior::kMergedWithPrevious},
    {"MergedWithNext", Behavior::kMergedWithNext},
    {"Contiguous", Behavior::kContiguous},
};

Behavior ReadBehavior(const JsonField& field) {
  for (const auto& [name, behavior] : kBehaviors) {
    if (name == field.String()) return behavior;
  }
  Refuse(field);
}

SplitPattern ReadPattern(const JsonField& field) {
  const JsonField source = field["Regex"].Or(field["String"]);
  if (!source.IsSet()) Refuse(field);
  const std::string_view text = source.String();
  try {
    return field["Regex"].IsSet() ? SplitPattern(text) : SplitPattern::Literal(text);
  } catch (const Error& error) {
    source.Fail(error.what());
  }
}

// Whether two spans in a row belong to one piece.
bool Joins(Behavior behavior, bool first_delimits, bool second_delimits) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious:
      return !first_delimits && second_delimits;
    case Behavior::kMergedWithNext:
      return first_delimits && !second_delimits;
    case Behavior::kContiguous:
      return first_delimits == second_delimits;
    default:
      return false;
  }
}

}  // namespace

Splitter Splitter::Read(const JsonField& field) {
  return {ReadPattern(field["pattern"]), ReadBehavior(field["behavior"]),
          field["invert"].Boolean(false)};
}

void Splitter::Split(std::string_view text, const PieceSink& sink) const {
  size_t piece_size = 0;
  bool last_delimits = false;
  const auto end_piece = [&] {
    if (piece_size == 0) return;
    const bool removed = behavior == Behavior::kRemoved && last_delimits;
    sink(text.substr(0, removed ? 0 : piece_size));
    text.remove_prefix(std::exchange(piece_size, 0));
  };
  const auto add_span = [&](std::string_view span, bool is_match) {
    const bool delimits = is_match != invert;
    if (!Joins(behavior, last_delimits, delimits)) end_piece();
    piece_size += span.size();
    last_delimits = delimits;
  };
  pattern.Scan(text, std::cref(add_span));
  end_piece();
}

}  // namespace outrider
