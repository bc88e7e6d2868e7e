#include "server/text/grammar/schema_strings.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/engine/random_seed.h"
#include "server/text/grammar/patterns.h"

namespace outrider::schema {
namespace {

// Up to here each length has a rule, which is slow to compile and quick to mask.
constexpr int64_t kLongestChain = 64;
// Tells the compiler what follows a string, which settles most tokens that hold its quote.
constexpr std::string_view kAfterString = R"([,}\]:])";
// A surrogate comes only in a pair.
constexpr std::string_view kEscapes = R"ebnf(
basic_escape ::= ["\\/bfnrt] | "u" ([0-9a-cA-CeEfF] hex | [dD] [0-7]) hex hex
    | "u" [dD] [89abAB] hex hex "\\u" [dD] [c-fC-F] hex hex
hex ::= [0-9a-fA-F]
)ebnf";

// Begins a constant that stands for a rule. No client can know it.
const std::string& Placeholder() {
  static const std::string text = fmt::format("rule{:x}", RandomSeed());
  return text;
}

std::string CharacterThen(std::string_view rule) {
  return fmt::format(R"([^"\\\x00-\x1f] {0} | "\\" ["\\/bfnrt] {0})", rule);
}

}  // namespace

std::string RewritePattern(const Node& node, std::string_view pattern, Budget& budget) {
  int64_t length = 0;
  try {
    length = RegexLength(pattern);
  } catch (const Error& error) {
    node.Refuse(error.what());
  }
  budget.SpendCounted(node, length);
  return WholeStringPattern(pattern);
}

json::value Strings::Rewrite(const Node& node, Budget& budget) {
  const int64_t least = node.Count("minLength").value_or(0);
  const std::optional<int64_t> most = node.Count("maxLength");
  if (least > most.value_or(least)) return false;
  const bool has_length = least > 0 || most;
  json::object out = {{"type", "string"}};
  if (std::optional<std::string> pattern = node.String("pattern")) {
    if (has_length) pattern = WithLengths(*pattern, least, most);
    if (!pattern) node.Refuse("only a pattern such as ^[a-z]+$ can go with minLength or maxLength");
    out["pattern"] = RewritePattern(node, *pattern, budget);
  } else if (has_length) {
    budget.SpendCounted(node, least);
    out = {
        {"const", Placeholder() + Rest(least, most ? std::optional(*most - least) : std::nullopt)}};
  } else if (const std::optional<std::string> format = node.String("format")) {
    out["format"] = *format;
  }
  return out;
}

std::string Strings::Rest(int64_t least, std::optional<int64_t> more) {
  const std::string tail = RestUpTo(more);
  std::string name = tail;
  for (int64_t count = 1; count <= least; ++count) {
    const std::string body = fmt::format(" ::= {} (=({}))", CharacterThen(name), kAfterString);
    rules_[name = fmt::format("{}_after_{}", tail, count)] = body;
  }
  return name;
}

std::string Strings::RestUpTo(std::optional<int64_t> most) {
  const auto end_or = [](std::string_view rule) {
    return fmt::format(R"( ::= "\"" | {} (=({})))", CharacterThen(rule), kAfterString);
  };
  if (!most) {
    rules_["text"] = end_or("text");
    return "text";
  }
  std::string name = fmt::format("text_{}", *most);
  if (*most > kLongestChain) {
    // An escape counts as two there, so the string may be made to end early, but never late.
    rules_["letters"] =
        fmt::format(R"( ::= "" | {} (=("\"" {})))", CharacterThen("letters"), kAfterString);
    rules_[name + "_letters"] = fmt::format("[max_chars={}] ::= letters", *most);
    rules_[name] = fmt::format(R"( ::= {}_letters "\"")", name);
    return name;
  }
  rules_["text_0"] = R"( ::= "\"")";
  for (int64_t left = 1; left <= *most; ++left) {
    rules_.emplace(fmt::format("text_{}", left), end_or(fmt::format("text_{}", left - 1)));
  }
  return name;
}

std::string Strings::Complete(std::string ebnf) const {
  const size_t escapes = ebnf.find(
      "basic_escape ::=", ebnf.starts_with("basic_escape") ? 0 : ebnf.find("\nbasic_escape ::="));
  if (escapes != std::string::npos)
    ebnf.replace(escapes, ebnf.find('\n', escapes) - escapes, kEscapes);

  constexpr std::string_view kClosing = R"(\"")";
  for (size_t at = 0; (at = ebnf.find(Placeholder(), at)) != std::string::npos;) {
    ebnf.replace(at, Placeholder().size(), "\" ");
    ebnf.erase(ebnf.find(kClosing, at + 1), kClosing.size());
  }
  for (const auto& [name, definition] : rules_) ebnf += fmt::format("\n{}{}", name, definition);
  return ebnf;
}

}  // namespace outrider::schema
