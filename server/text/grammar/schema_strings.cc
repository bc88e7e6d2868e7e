#include "server/text/grammar/schema_strings.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "server/text/calls/bare_values.h"
#include "server/text/grammar/schema_formats.h"

namespace outrider::schema {
namespace {

// This length is all that tells Pydantic's HttpUrl from a URI of any scheme.
constexpr int64_t kHttpUrlLength = 2083;

std::vector<const StringFormat*> FormatsOf(const Node& node) {
  std::vector<const StringFormat*> formats;
  for (const std::string& name : node.Texts("format")) {
    if (const StringFormat* format = FindFormat(name)) formats.push_back(format);
  }
  return formats;
}

std::optional<int64_t> MostLength(const Node& node) {
  std::optional<int64_t> most = node.Count("maxLength");
  for (const StringFormat* format : FormatsOf(node)) {
    if (!most || format->most_length.value_or(*most) < *most) most = format->most_length;
  }
  return most;
}

std::vector<std::string> ExcludedStrings(const Node& node) {
  std::vector<std::string> texts;
  for (const json::value& value : node.Array(kNotEnum)) {
    if (value.is_string()) texts.emplace_back(value.get_string());
  }
  return texts;
}

}  // namespace

json::value Strings::Rewrite(const Node& node, const std::optional<Bare>& bare) {
  const bool has_format = !FormatsOf(node).empty();
  const bool is_free = !has_format && !node.Has("pattern") && !node.Has(kNotPattern) &&
                       node.Count("minLength").value_or(0) == 0 && !node.Has("maxLength") &&
                       ExcludedStrings(node).empty();
  if (is_free && !bare) return json::object{{"type", "string"}};
  json::value& result = rewritten_[{is_free ? "" : json::serialize(node.keywords), bare}];
  if (!result.is_null()) return result;
  const bool lone_pattern = node.Array("pattern").size() == 1 && !has_format;
  result = lone_pattern ? Write(node, Match::kAsMeant, bare) : json::value(false);
  if (result == false) result = Write(node, Match::kAnywhere, bare);
  return result;
}

json::value Strings::Write(const Node& node, Match match, const std::optional<Bare>& bare) {
  Effort& effort = rules_.GetEffort();
  const int64_t least = node.Count("minLength").value_or(0);
  const std::optional<int64_t> most = MostLength(node);
  if (least > most.value_or(least)) return false;

  Automaton texts = OfLengths(CharacterSet::All(), 0, std::nullopt);
  const std::vector<const StringFormat*> formats = FormatsOf(node);
  for (const StringFormat* format : formats) texts = Intersection(texts, format->texts, effort);
  for (const std::string& pattern : node.Texts("pattern")) {
    texts = Intersection(texts, Pattern(pattern, match, Dialects::kAll), effort);
  }
  // This is a slip far more often than a way to forbid strings.
  if (texts.IsEmpty() && !formats.empty() && node.Has("pattern")) {
    node.Refuse(fmt::format("no string of the format {} matches the pattern: leave one of them out",
                            node.Texts("format").front()));
  }
  if (node.Array("format") == json::array(1, "uri") && most == kHttpUrlLength &&
      !node.Has("pattern")) {
    texts = Intersection(texts, Pattern("^https?:", match, Dialects::kAll), effort);
  }
  for (const std::string& pattern : node.Texts(kNotPattern)) {
    texts = Difference(texts, Pattern(pattern, Match::kAnywhere, Dialects::kAny), effort);
  }
  texts = Difference(texts, OfTexts(ExcludedStrings(node), effort), effort);
  if (least > 0) {
    texts = Intersection(texts, OfLengths(CharacterSet::All(), least, std::nullopt), effort);
  }
  const std::optional<std::string> rule =
      bare ? rules_.BareString(std::move(texts), most, Barred(*bare)) : rules_.String(texts, most);
  return rule ? Rules::Reference(*rule) : json::value(false);
}

// No rule can hold U+0000.
const Automaton& Strings::Barred(const Bare& bare) {
  return Pattern(
      fmt::format(R"([^]*(\x00|{})[^]*{})", bare.barred, PatternOfOtherTypes(bare.types)),
      Match::kWhole, Dialects::kAll);
}

bool Strings::IsBarred(std::string_view text, const Bare& bare) {
  return Barred({kString, bare.barred}).Accepts(text, rules_.GetEffort());
}

bool Strings::Fits(const Node& node, std::string_view text) {
  const int64_t length =
      std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  if (length < node.Count("minLength").value_or(0) || length > MostLength(node).value_or(length)) {
    return false;
  }
  for (const StringFormat* format : FormatsOf(node)) {
    if (!format->texts.Accepts(text, rules_.GetEffort())) return false;
  }
  for (const std::string& pattern : node.Texts("pattern")) {
    if (!Matches(pattern, text, Dialects::kAll)) return false;
  }
  return std::ranges::none_of(node.Texts(kNotPattern), [&](const std::string& pattern) {
    return Matches(pattern, text, Dialects::kAny);
  });
}

bool Strings::Matches(std::string_view pattern, std::string_view text, Dialects dialects) {
  return Pattern(pattern, Match::kAnywhere, dialects).Accepts(text, rules_.GetEffort());
}

const Automaton& Strings::Pattern(std::string_view pattern, Match match, Dialects dialects) {
  const std::tuple key(std::string(pattern), match, dialects);
  if (const auto known = patterns_.find(key); known != patterns_.end()) return known->second;
  return patterns_[key] = PatternAutomaton(pattern, match, dialects, rules_.GetEffort());
}

}  // namespace outrider::schema
