#include <algorithm>

#include "server/text/chat_template/access.h"
#include "server/text/chat_template/builtins.h"
#include "server/text/chat_template/formatting.h"
#include "server/text/chat_template/printing.h"
#include "server/text/chat_template/text.h"

namespace outrider::jinja {
namespace {

constexpr size_t kNotFound = std::string::npos;

template <std::string (*convert)(std::string_view)>
Value Converted(const Value& text) {
  return convert(text.AsString());
}

std::string TitleCase(std::string_view text) {
  return Title(text, [](char32_t character) { return !IsLetter(character); });
}

bool IsLetterOrDigit(char32_t character) { return IsLetter(character) || IsDigit(character); }

template <bool (*accepts)(char32_t)>
bool ConsistsOf(const Value& text) {
  return text.IsTruthy() && std::ranges::all_of(Decode(text.AsString()), accepts);
}

template <Ends ends>
Value Stripped(const Value& text, const Call& call) {
  const auto [characters] = call.Bind({{"chars", Value()}});
  if (characters.IsNone()) return Strip(text.AsString(), ends);
  return Strip(text.AsString(), ends, characters.AsString());
}

template <Ends end>
bool HasAt(std::string_view text, std::string_view affix) {
  return end == Ends::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Ends end>
Value HasAffix(const Value& text, const Call& call) {
  const auto [affix] = call.Bind({{"affix"}});
  const auto has = [&](const Value& one) { return HasAt<end>(text.AsString(), one.AsString()); };
  return affix.IsList() ? std::ranges::any_of(affix.AsList().Items(), has) : has(affix);
}

template <Ends end>
Value RemoveAffix(const Value& text, const Call& call) {
  const auto [affix] = call.Bind({{"affix"}});
  if (!HasAt<end>(text.AsString(), affix.AsString())) return text;
  const size_t size = affix.AsString().size();
  return text.AsString().substr(end == Ends::kLeft ? size : 0, text.AsString().size() - size);
}

Value Reversed(const Value& sequence) { return Slice(sequence, {}, {}, -1); }

List SplitAtSpaces(std::string_view text, size_t limit) {
  const std::u32string characters = Decode(text);
  const auto end = characters.end();
  List words;
  for (auto at = characters.begin(); (at = std::find_if_not(at, end, IsSpace)) != end;) {
    const auto word_end = words.Items().size() == limit ? end : std::find_if(at, end, IsSpace);
    words.Add(Encode({at, word_end}));
    at = word_end;
  }
  return words;
}

List SplitAt(const Value& subject, const Value& separator, size_t limit) {
  std::string_view text = subject.AsString();
  if (separator.IsNone()) return SplitAtSpaces(text, limit);
  if (separator.AsString().empty()) Fail("a string cannot be split at an empty separator");
  List parts;
  while (parts.Items().size() < limit) {
    const size_t at = Find(text, separator.AsString());
    if (at == kNotFound) break;
    parts.Add(text.substr(0, at));
    text.remove_prefix(at + separator.AsString().size());
  }
  parts.Add(text);
  return parts;
}

template <Ends from>
Value Split(const Value& text, const Call& call) {
  const auto [separator, max_splits] = call.Bind({{"sep", Value()}, {"maxsplit", -1}});
  const size_t limit = max_splits.AsInt() < 0 ? kNotFound : max_splits.AsInt();
  if (from == Ends::kLeft) return SplitAt(text, separator, limit);
  const List mirrored =
      SplitAt(Reversed(text), separator.IsNone() ? separator : Reversed(separator), limit);
  List parts;
  for (const Value& part : mirrored.Items()) parts.Add(Reversed(part));
  return Reversed(parts);
}

Value SplitLines(const Value& text, const Call& call) {
  const auto [keep_ends] = call.Bind({{"keepends", false}});
  const std::u32string characters = Decode(text.AsString());
  List lines;
  for (std::u32string_view rest = characters; !rest.empty();) {
    const size_t size = std::ranges::find_if(rest, IsLineBreak) - rest.begin();
    const size_t next = size + (rest.substr(size).starts_with(U"\r\n") ? 2 : size < rest.size());
    lines.Add(Encode(rest.substr(0, keep_ends.IsTruthy() ? next : size)));
    rest.remove_prefix(next);
  }
  return lines;
}

Value FindFirst(const Value& text, const Call& call) {
  const auto [part, start] = call.Bind({{"sub"}, {"start", 0}});
  if (start.AsInt() > static_cast<int64_t>(Length(text))) return -1;
  const size_t from = Slice(text, {}, start, {}).AsString().size();
  const size_t at = Find(text.AsString(), part.AsString(), from);
  return at == kNotFound ? Value(-1) : Value(Length(text.AsString().substr(0, at)));
}

Value FindLast(const Value& text, const Call& call) {
  const auto [part] = call.Bind({{"sub"}});
  const size_t after = Find(Reversed(text).AsString(), Reversed(part).AsString());
  if (after == kNotFound) return -1;
  return Length(text.AsString().substr(0, text.AsString().size() - after - part.AsString().size()));
}

Value IndexInText(const Value& text, const Call& call) {
  Value at = FindFirst(text, call);
  if (at.AsInt() < 0) Fail("'index' did not find its text in the string");
  return at;
}

Value CountInText(const Value& text, const Call& call) {
  const auto [part] = call.Bind({{"sub"}});
  if (part.AsString().empty()) return Length(text) + 1;
  return SplitAt(text, part, kNotFound).Items().size() - 1;
}

Value ReplaceMethod(const Value& text, const Call& call) {
  const auto [from, to, count] = call.Bind({{"old"}, {"new"}, {"count", -1}});
  return Replace(text.AsString(), from.AsString(), to.AsString(), count.AsInt());
}

Value JoinWith(const Value& separator, const Call& call) {
  const Value list = ToList(call.Bind({{"iterable"}})[0]);
  std::string out;
  for (const Value& item : list.AsList().Items()) {
    if (&item != list.AsList().Items().data()) Append(out, separator.AsString());
    Append(out, item.AsString());
  }
  return out;
}

Value FormatMethod(const Value& format, const Call& call) {
  return BraceFormat(format.AsString(), call);
}

constexpr NamedBuiltin kMethods[] = {
    {"capitalize", Unary<Converted<Capitalize>>},
    {"count", CountInText},
    {"endswith", HasAffix<Ends::kRight>},
    {"find", FindFirst},
    {"format", FormatMethod},
    {"index", IndexInText},
    {"isalnum", Unary<ConsistsOf<IsLetterOrDigit>>},
    {"isalpha", Unary<ConsistsOf<IsLetter>>},
    {"isdigit", Unary<ConsistsOf<IsDigit>>},
    {"isspace", Unary<ConsistsOf<IsSpace>>},
    {"join", JoinWith},
    {"lower", Unary<Converted<Lower>>},
    {"lstrip", Stripped<Ends::kLeft>},
    {"removeprefix", RemoveAffix<Ends::kLeft>},
    {"removesuffix", RemoveAffix<Ends::kRight>},
    {"replace", ReplaceMethod},
    {"rfind", FindLast},
    {"rsplit", Split<Ends::kRight>},
    {"rstrip", Stripped<Ends::kRight>},
    {"split", Split<Ends::kLeft>},
    {"splitlines", SplitLines},
    {"startswith", HasAffix<Ends::kLeft>},
    {"strip", Stripped<Ends::kBoth>},
    {"title", Unary<Converted<TitleCase>>},
    {"upper", Unary<Converted<Upper>>},
};

}  // namespace

Builtin FindStringMethod(std::string_view name) { return FindBuiltin(kMethods, name); }

}  // namespace outrider::jinja
