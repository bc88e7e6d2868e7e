// <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>, with each tag
// and value on lines of its own, as Qwen3-Coder and Qwen3.5 to 3.8 write it.
#include <fmt/core.h>

#include <set>
#include <utility>

#include "outrider/error.h"
#include "server/text/answer/markup.h"
#include "server/text/calls/argument_types.h"
#include "server/text/calls/bare_values.h"
#include "server/text/calls/json_readers.h"
#include "server/text/chat_template/chat_template.h"
#include "server/text/json.h"

namespace outrider {
namespace {

constexpr std::string_view kFunctionBegin = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameterBegin = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";
// A name or a key ends with its line, if the model forgets the bracket.
constexpr std::string_view kNameEnds = ">\n";

// Tries what comes next in a text, one part after another, and takes none of it.
struct Ahead {
  explicit Ahead(const CallText& text) : rest(text.Rest()), whole(text.IsWhole()) {}

  Ahead Then(std::string_view part) const {
    Ahead next = *this;
    if (match != Match::kYes) return next;
    if (rest.starts_with(part)) {
      next.rest.remove_prefix(part.size());
    } else {
      next.match = !whole && part.starts_with(rest) ? Match::kNotYet : Match::kNo;
    }
    return next;
  }

  Ahead Spaces() const { return Then(rest.substr(0, rest.find_first_not_of(kSpaces))); }
  Ahead Tag(std::string_view tag) const { return Spaces().Then(tag); }

  // With nothing but space after it.
  Ahead End() const {
    Ahead next = Spaces();
    if (match != Match::kYes) return next;
    next.match = !next.rest.empty() ? Match::kNo : whole ? Match::kYes : Match::kNotYet;
    return next;
  }

  Ahead operator|(const Ahead& other) const {
    return match == Match::kYes || other.match == Match::kNo ? *this : other;
  }

  std::string_view rest;
  bool whole;
  Match match = Match::kYes;
};

using UnwrittenKeys = std::set<std::string_view>;

// Reads from the end of a key's tag. Nothing in a value is escaped, so a tag ends it only if what
// follows goes on as a call does.
class ParameterValueReader {
 public:
  explicit ParameterValueReader(schema::Types types = schema::kAnyType) : types_(types) {}

  // Returns whether the value has ended.
  bool Read(CallText& text, const UnwrittenKeys& unwritten) {
    if (!on_own_lines_ && !text.Rest().empty()) on_own_lines_ = text.Take("\n") == Match::kYes;
    while (!text.Rest().empty()) {
      size_t plain = std::min(text.Rest().find_first_of("\n<"), text.Rest().size());
      if (plain == 0) {
        const Match ends = Ending(Ahead(text), unwritten).match;
        if (ends == Match::kYes) return Finish(text);
        if (ends == Match::kNotYet || !FollowQuotedCall(Ahead(text))) break;
        plain = 1;
      }
      held_ += text.Rest().substr(0, plain);
      text.Skip(plain);
      is_empty_ = false;
    }
    if (is_passing_ || MustBeString(held_, types_)) {
      if (!is_empty_) PassString(text);
    } else if (text.IsLast()) {
      text.AddArguments(held_);
    }
    return false;
  }

 private:
  Ahead Ending(const Ahead& here, const UnwrittenKeys& unwritten) const {
    const bool at_newline = here.rest.starts_with('\n');
    const bool begins_line = at_newline || (is_empty_ && on_own_lines_ == true);
    const Ahead line = here.Then(at_newline ? "\n" : "");
    const Ahead closed = line.Then(kParameterEnd);
    Ahead ending = closed.Tag(kFunctionEnd).Tag(kToolCallEnd).End();
    if (quotes_call_) return ending;
    // Tags amid a line are text, unless the model writes all of its tags so.
    const Ahead parted = closed.Then(begins_line || on_own_lines_ == false ? "" : "\n");
    ending = ending | closed.End() | parted.Tag(kParameterBegin) | parted.Tag(kFunctionEnd) |
             parted.Tag(kToolCallEnd) | parted.Tag(kToolCallBegin);
    return begins_line ? ending | UnclosedEnding(line, unwritten) : ending;
  }

  // Models forget to close a value.
  static Ahead UnclosedEnding(const Ahead& line, const UnwrittenKeys& unwritten) {
    const Ahead function = line.Then(kFunctionEnd);
    Ahead ending = function.Tag(kToolCallEnd) | function.End() | line.Then(kToolCallEnd).End();
    const Ahead parameter = line.Then(kParameterBegin);
    if (parameter.match != Match::kYes) return ending | parameter;
    for (const std::string_view key : unwritten) ending = ending | parameter.Then(key).Then(">");
    return ending;
  }

  // A whole call within a value is text, as in a file about this form. Returns false to wait.
  bool FollowQuotedCall(const Ahead& here) {
    const Ahead turn = quotes_call_ ? here.Then(kToolCallEnd)
                                    : here.Then(kToolCallBegin).Then("\n").Then(kFunctionBegin);
    if (turn.match == Match::kYes) quotes_call_ = !quotes_call_;
    return turn.match != Match::kNotYet;
  }

  void PassString(CallText& text) {
    if (!std::exchange(is_passing_, true)) text.AddArguments("\"");
    text.AddArguments(WithinJsonString(std::exchange(held_, {})));
  }

  bool Finish(CallText& text) {
    text.Take("\n");
    text.Take(kParameterEnd);
    const auto json = is_passing_ ? std::nullopt : JsonUnlessString(held_, types_);
    if (!json) PassString(text);
    text.AddArguments(json.value_or("\""));
    return true;
  }

  schema::Types types_;
  // Known from its first byte.
  std::optional<bool> on_own_lines_;
  // A string is passed on as it comes. Anything else is held, since it may turn out to be one.
  std::string held_;
  bool is_passing_ = false;
  bool is_empty_ = true;
  bool quotes_call_ = false;
};

class FunctionReader final : public CallReader {
 public:
  Reading Read(CallText& text) override {
    if (place_ == Place::kName) {
      if (const std::optional<Reading> reading = ReadName(text)) return *reading;
    }
    if (place_ == Place::kHermes) return hermes_->Read(text);
    while (place_ != Place::kEnded) {
      if (!ReadArguments(text)) return Reading::kWaiting;
    }
    text.SkipAny(kSpaces);
    return text.Take(kToolCallEnd) == Match::kNotYet ? Reading::kWaiting : Reading::kEnded;
  }

 private:
  enum class Place { kName, kHermes, kTag, kKey, kValue, kJson, kEnded };

  // Nothing once it has moved on.
  std::optional<Reading> ReadName(CallText& text) {
    const Ahead start = Ahead(text).Spaces();
    // These models fall back on the form of their elders.
    if (start.rest.starts_with('{')) {
      hermes_ = HermesForm().NewReader();
      place_ = Place::kHermes;
      return std::nullopt;
    }
    const auto unless = [](Match match) {
      return match == Match::kNo ? Reading::kNoCall : Reading::kWaiting;
    };
    const Ahead tag = start.Then(kFunctionBegin);
    if (tag.match != Match::kYes) return unless(tag.match);
    const std::string_view name = tag.rest.substr(0, tag.rest.find_first_of(kNameEnds));
    if (name == tag.rest) return text.BeginsATool(name) ? Reading::kWaiting : Reading::kNoCall;
    if (!text.IsTool(name)) return Reading::kNoCall;
    const Ahead named = tag.Then(tag.rest.substr(0, name.size() + 1));
    // With no line of <tool_call> before it, the tag may be a mention.
    if (text.Rest().starts_with(kFunctionBegin)) {
      const Match goes_on = (named.Tag(kParameterBegin) | named.Tag(kFunctionEnd)).match;
      if (goes_on != Match::kYes) return unless(goes_on);
    }
    types_ = ArgumentTypes(text.ParametersOf(name));
    for (const auto& [key, types] : types_.Listed()) unwritten_.insert(key);
    text.Skip(text.Rest().size() - named.rest.size());
    text.BeginCall(std::string(name));
    place_ = Place::kTag;
    return std::nullopt;
  }

  // These return whether they have moved on.
  bool ReadArguments(CallText& text) {
    if (place_ == Place::kTag) return ReadTag(text);
    if (place_ == Place::kKey) return ReadKey(text);
    if (!(place_ == Place::kJson ? ReadJson(text) : value_.Read(text, unwritten_))) return false;
    place_ = Place::kTag;
    return true;
  }

  // Anything but a parameter ends the call, and so is left to be content.
  bool ReadTag(CallText& text) {
    text.SkipAny(kSpaces);
    const Ahead parameter = Ahead(text).Then(kParameterBegin);
    if ((parameter | Ahead(text).Then(kFunctionEnd)).match == Match::kNotYet) return false;
    if (parameter.match == Match::kYes && !has_json_) {
      text.Take(kParameterBegin);
      place_ = Place::kKey;
    } else if (text.Rest().starts_with('{') && !has_keys_ && !std::exchange(has_json_, true)) {
      place_ = Place::kJson;
    } else {
      text.Take(kFunctionEnd);
      if (has_keys_) text.AddArguments("}");
      text.EndCall();
      place_ = Place::kEnded;
    }
    return true;
  }

  bool ReadKey(CallText& text) {
    const std::string_view key = text.Rest().substr(0, text.Rest().find_first_of(kNameEnds));
    const bool is_whole = key != text.Rest();
    if (!is_whole && !text.IsLast()) return false;
    text.AddArguments(std::exchange(has_keys_, true) ? ", \"" : "{\"");
    text.AddArguments(WithinJsonString(key));
    if (!is_whole) return false;
    text.AddArguments("\": ");
    text.Skip(key.size());
    text.Take(">");
    unwritten_.erase(key);
    value_ = ParameterValueReader(types_.Of(key));
    place_ = Place::kValue;
    return true;
  }

  bool ReadJson(CallText& text) {
    std::string arguments;
    const bool is_whole = json_.Read(text, arguments);
    text.AddArguments(arguments);
    return is_whole;
  }

  Place place_ = Place::kName;
  ArgumentTypes types_;
  // Views of the keys in types_.
  UnwrittenKeys unwritten_;
  ParameterValueReader value_;
  bool has_keys_ = false;
  // For arguments that the model writes as one object, in place of parameters.
  JsonValueReader json_;
  bool has_json_ = false;
  std::unique_ptr<CallReader> hermes_;
};

// Arguments that are no object stay as they are.
std::string WriteParameters(const std::string& arguments) {
  static const ChatTemplate writer(
      "{% for key, value in arguments | items %}<parameter={{ key }}>\n"
      "{{ value if value is string else value | tojson }}\n</parameter>\n{% endfor %}");
  boost::json::object variables;
  variables["arguments"] = ParseJsonOrNull(arguments, {.keep_long_integers = true});
  return variables["arguments"].is_object() ? writer.Render(variables) : arguments + "\n";
}

class Qwen3Coder final : public CallForm {
 public:
  Qwen3Coder()
      : CallForm(
            {.names = {"qwen3_coder", "qwen3_xml"},
             .opening = kToolCallBegin,
             .inner_opening = kFunctionBegin,
             .separator = "\n",
             .markers = {kToolCallBegin, kToolCallEnd},
             .sample_arguments = R"({"KEY": "VALUE"})",
             .tags = ArgumentTags{.before_key = kParameterBegin,
                                  .after_key = ">\n",
                                  .value_end = "\n",
                                  .after_value = "</parameter>\n",
                                  .barred_in_keys = "[>\\n]",
                                  .barred_in_strings = "<parameter=|</parameter>|</?tool_call>"}}) {
  }

  bool IsShownBy(std::string_view prompt, bool drops_calls) const override {
    return Contains(prompt, kToolCallBegin) && Contains(prompt, kParameterBegin) &&
           Contains(prompt, drops_calls ? kFunctionBegin : "<function=probe>");
  }

  std::string Write(std::span<const NamedArguments> calls) const override {
    return JoinCalls(calls, Markup().separator, [](const NamedArguments& call) {
      return fmt::format("{}\n{}{}>\n{}{}\n{}", kToolCallBegin, kFunctionBegin, call.name,
                         WriteParameters(call.arguments), kFunctionEnd, kToolCallEnd);
    });
  }

  std::unique_ptr<CallReader> NewReader() const override {
    return std::make_unique<FunctionReader>();
  }

  std::string CallRule(const NamedArguments& tool) const override {
    if (tool.name.find_first_of(kNameEnds) != std::string::npos) {
      throw Error("this model's calls cannot have a name with > or a newline in it");
    }
    return fmt::format(R"({} {} "{}")", JsonString(tool.name + ">\n"), tool.arguments,
                       kFunctionEnd);
  }

  std::string OpenedRule(bool /*several*/) const override {
    return fmt::format(R"("\n{}" call "\n{}")", kFunctionBegin, kToolCallEnd);
  }
};

}  // namespace

const CallForm& Qwen3CoderForm() {
  static const Qwen3Coder form;
  return form;
}

}  // namespace outrider
