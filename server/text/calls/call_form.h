// How a family of models writes tool calls. A new form is a file here, and a line in call_form.cc.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/answer/thought_form.h"
#include "server/text/calls/call_reader.h"

namespace outrider {

inline constexpr std::string_view kToolCallBegin = "<tool_call>";
inline constexpr std::string_view kToolCallEnd = "</tool_call>";

// A tool's name, with its arguments as JSON or as the name of their rule.
struct NamedArguments {
  std::string name;
  std::string arguments;
};

// What stands around each argument, in a form whose values are those of bare_values.h.
struct ArgumentTags {
  std::string_view before_key;
  std::string_view after_key;
  // The reader takes this off a value, if it is there.
  std::string_view value_end;
  std::string_view after_value;
  // Regular expressions for what the reader could take as the end of either.
  std::string_view barred_in_keys;
  std::string_view barred_in_strings;
};

struct CallMarkup {
  // For --tool-call-parser: its own, and then vLLM's others.
  std::vector<std::string_view> names;
  // What begins calls, unless a header does. Its first byte is not repeated in it.
  std::string_view opening;
  // If not empty, another spelling of that, which is read in an answer but never written.
  std::string_view other_opening;
  // If not empty, what follows the opening, and begins a call where the model leaves that out. The
  // reader gets it as text, and CallRule comes after it. Its first byte is not repeated either.
  std::string_view inner_opening;
  // What the model writes before a second opening.
  std::string_view separator;
  // Special tokens that the reader must see. None of them is part of a call's JSON.
  std::vector<std::string_view> markers;
  // Calls stand only at the answer's start, where a brace begins one with no opening.
  bool bare = false;
  // For the call that shows a model this form.
  std::string_view sample_arguments = "ARGUMENTS";
  // Absent if the arguments are one object.
  std::optional<ArgumentTags> tags;
  // The arguments are one object, but in the notation of quoted_values.h.
  bool has_quoted_values = false;
  // Set if the models that write this form have their own form of thought.
  const ThoughtForm* thoughts = nullptr;
};

// Immutable, and lives as long as the program.
class CallForm {
 public:
  explicit CallForm(CallMarkup markup) : markup_(std::move(markup)) {}
  virtual ~CallForm() = default;

  const CallMarkup& Markup() const { return markup_; }

  // Whether a template is for this form, by its prompt for a call of `probe` with {"x": 314159}.
  // One that `drops_calls` may still tell the model how to write them.
  virtual bool IsShownBy(std::string_view prompt, bool drops_calls) const = 0;
  // One turn's calls, for a template that does not write them.
  virtual std::string Write(std::span<const NamedArguments> calls) const = 0;
  virtual std::unique_ptr<CallReader> NewReader() const = 0;

  // EBNF for a call of one tool. Throws Error for a name that the form cannot hold.
  virtual std::string CallRule(const NamedArguments& tool) const = 0;
  // EBNF for what follows an opening, given the rule `call`.
  virtual std::string OpenedRule(bool several) const = 0;
  // For a form with no opening: EBNF with the rule `answer` for all after any thought, given the
  // rule `opened`. With `free_text`, it may be any content instead.
  virtual std::string AnswerRules(bool /*free_text*/, Thinking /*thinking*/) const { return ""; }

  // An id that its templates take, always the same for the same `id`.
  virtual std::string FitId(std::string id) const { return id; }

 private:
  CallMarkup markup_;
};

inline bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

template <typename Write>
std::string JoinCalls(std::span<const NamedArguments> calls, std::string_view separator,
                      const Write& write) {
  std::string text;
  for (const NamedArguments& call : calls)
    text.append(text.empty() ? "" : separator) += write(call);
  return text;
}

const CallForm& Gemma4Form();
const CallForm& GraniteForm();
const CallForm& HarmonyForm();
const CallForm& HermesForm();
const CallForm& LlamaForm();
const CallForm& MistralListForm();
const CallForm& MistralArgsForm();
const CallForm& Qwen3CoderForm();

// Where several have a name, the first is its default.
std::span<const CallForm* const> CallForms();

// Throws Error, with the names that there are.
const CallForm& CallFormNamed(std::string_view tool_call_parser);

// The special tokens that parsers and grammars must see: those of thoughts and of all forms.
std::span<const std::string_view> Markers();

}  // namespace outrider
