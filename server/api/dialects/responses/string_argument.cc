#include "server/api/dialects/responses/string_argument.h"

#include <fmt/core.h>

#include <boost/algorithm/string/predicate.hpp>
#include <utility>

#include "server/text/answer/markup.h"
#include "server/text/json.h"

namespace outrider {
namespace {

// What comes before the string, but for spaces and the key.
constexpr std::string_view kMarksBefore = R"({"":")";
constexpr size_t kMarksBeforeTheKey = 2;

// The bytes of the escape that `text` begins with, or more than it has if that is not known yet.
size_t EscapeLength(std::string_view text) {
  constexpr size_t kUnit = 6;
  if (!text.starts_with("\\u")) return 2;
  if (text.size() < kUnit) return kUnit;
  const bool is_first_half = boost::istarts_with(text, "\\ud") &&
                             std::string_view("89abAB").find(text[3]) != std::string_view::npos;
  return is_first_half && std::string_view("\\u").starts_with(text.substr(kUnit, 2)) ? 2 * kUnit
                                                                                     : kUnit;
}

}  // namespace

std::string StringArgument::Push(std::string_view json) {
  if (place_ == Place::kAfter) return "";
  held_ += json;
  if (place_ == Place::kBefore) ReadBefore();
  if (place_ == Place::kOtherForm) return std::exchange(held_, {});
  return place_ == Place::kInside ? ReadInside() : "";
}

void StringArgument::ReadBefore() {
  for (; read_ < held_.size() && marks_ < kMarksBefore.size(); ++read_) {
    if (held_[read_] == kMarksBefore[marks_]) {
      ++marks_;
    } else if (marks_ != kMarksBeforeTheKey && kSpaces.find(held_[read_]) == kSpaces.npos) {
      place_ = Place::kOtherForm;
      return;
    }
  }
  if (marks_ < kMarksBefore.size()) return;
  held_.erase(0, read_);
  place_ = Place::kInside;
}

std::string StringArgument::ReadInside() {
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty() && rest.front() != '"') {
    size_t length = rest.front() == '\\' ? EscapeLength(rest) : 1;
    if (length > rest.size()) break;
    const boost::json::value escaped =
        length > 1 ? ParseJsonOrNull(fmt::format("\"{}\"", rest.substr(0, length))) : nullptr;
    // A backslash that begins no escape stands for itself.
    if (!escaped.is_string()) length = 1;
    text += escaped.is_string() ? std::string_view(escaped.get_string()) : rest.substr(0, 1);
    rest.remove_prefix(length);
  }
  if (rest.starts_with('"')) place_ = Place::kAfter;
  held_.erase(0, held_.size() - rest.size());
  return text;
}

}  // namespace outrider
