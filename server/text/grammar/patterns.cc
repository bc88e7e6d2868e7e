#include "server/text/grammar/patterns.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <vector>

#include "server/text/grammar/grammar_spec.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider::schema {
namespace {

struct Anchored {
  explicit Anchored(std::string_view pattern)
      : begins(pattern.starts_with('^')),
        ends(pattern.ends_with('$') && !pattern.ends_with("\\$")),
        body(pattern.substr(begins ? 1 : 0, pattern.size() - (begins ? 1 : 0) - (ends ? 1 : 0))) {}

  bool begins;
  bool ends;
  std::string_view body;
};

}  // namespace

int64_t RegexLength(std::string_view regex) {
  if (regex.size() > kMaxRegexBytes) {
    throw Error(fmt::format("a regular expression may have at most {} bytes", kMaxRegexBytes));
  }
  // The length so far of each open group, and of the last thing that a count would repeat.
  std::vector<int64_t> groups = {0};
  int64_t last = 0;
  bool in_class = false;
  for (size_t i = 0; i < regex.size(); ++i) {
    const char letter = regex[i];
    if (letter == '\\') {
      const bool braced = regex.substr(++i).starts_with("u{");
      if (braced) i = std::min(regex.find('}', i), regex.size());
    }
    if (in_class) {
      in_class = letter != ']';
    } else if (letter == '(') {
      groups.push_back(0);
    } else if (letter == ')' && groups.size() > 1) {
      last = groups.back();
      groups.pop_back();
      groups.back() += last;
    } else if (letter == '{') {
      int64_t count = 1;
      int64_t number = 0;
      for (++i; i < regex.size() && regex[i] != '}'; ++i) {
        const bool digit = regex[i] >= '0' && regex[i] <= '9';
        number = digit ? std::min(10 * number + (regex[i] - '0'), kMaxCounted + 1) : 0;
        count = std::max(count, number);
      }
      groups.back() += last * (count - 1);
      last *= count;
    } else {
      in_class = letter == '[';
      groups.back() += last = 1;
    }
    if (groups.back() > kMaxCounted || groups.size() > kMaxSchemaDepth) {
      throw Error(
          fmt::format("a regular expression may nest {} deep, and come to {} characters "
                      "with its repeats written out",
                      kMaxSchemaDepth, kMaxCounted));
    }
  }
  return groups.front();
}

// The standard has a pattern match anywhere. One with no anchor is nearly always meant for the
// whole string all the same, unless it is a single character.
std::string WholeStringPattern(std::string_view pattern) {
  auto [begins, ends, body] = Anchored(pattern);
  const bool free_ends = !begins && !ends && RegexLength(body) <= 1;
  std::string ascii;
  while (!body.empty()) {
    const auto [code, size] = utf8::First(body);
    ascii += code >= ' ' && code <= '~' ? std::string(1, body.front())
                                        : fmt::format("\\u{{{:x}}}", static_cast<uint32_t>(code));
    body.remove_prefix(size);
  }
  const bool plain_alternatives =
      ascii.find('(') == std::string::npos && ascii.find("\\$") == std::string::npos;
  if (begins && ends && plain_alternatives) boost::replace_all(ascii, "$|^", "|");
  if (free_ends) return ascii.empty() ? ".*" : ".*" + ascii + ".*";
  if (begins == ends) return ascii;
  return begins ? "(" + ascii + ").*" : ".*(" + ascii + ")";
}

std::optional<std::string> WithLengths(std::string_view pattern, int64_t least,
                                       std::optional<int64_t> most) {
  std::string_view body = Anchored(pattern).body;
  if (!body.ends_with('+') && !body.ends_with('*')) return std::nullopt;
  if (body.ends_with('+')) least = std::max<int64_t>(least, 1);
  body.remove_suffix(1);
  const bool is_class = body.starts_with('[') || body.starts_with('\\') || body == ".";
  if (!is_class || body.ends_with('}') || RegexLength(body) != 1) return std::nullopt;
  return fmt::format("^{}{{{},{}}}$", body, least, most ? std::to_string(*most) : "");
}

}  // namespace outrider::schema
