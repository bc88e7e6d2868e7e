#include "server/text/grammar/grammar_builder.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <map>

#include "server/text/grammar/ebnf/rewriter.h"
#include "server/text/grammar/rules.h"
#include "server/text/grammar/schema_rewriter.h"

namespace outrider {
namespace {

using schema::Literal;
using xgrammar::Grammar;

// XGrammar only warns of what it leaves unenforced. While a grammar is built, that goes here.
thread_local std::optional<std::string>* first_warning = nullptr;

// Calls `build`, and blames `field` for what goes wrong.
template <typename Build>
auto For(const std::string& field, const Build& build, const std::string& where = "") {
  std::optional<std::string> warning;
  std::optional<std::string>* const outer = std::exchange(first_warning, &warning);
  try {
    auto result = build();
    if (warning) throw Error("it cannot be enforced: " + *warning);
    first_warning = outer;
    return result;
  } catch (const std::exception& error) {
    first_warning = outer;
    throw GrammarError(field, error.what() + where);
  }
}

Grammar Content(const GrammarSpec& spec) {
  if (spec.json) {
    schema::Rewriter rewriter;
    return Grammar::FromEBNF(rewriter.Finish(rewriter.Add(*spec.json)));
  }
  if (spec.regex) return Grammar::FromEBNF(schema::RegexGrammar(*spec.regex));
  if (spec.ebnf) return Grammar::FromEBNF(ebnf::Rewrite(*spec.ebnf));
  std::vector<std::string> literals;
  literals.reserve(spec.choices.size());
  for (const std::string& choice : spec.choices) literals.push_back(Literal(choice));
  return Grammar::FromEBNF(fmt::format("root ::= {}", fmt::join(literals, " | ")));
}

// EBNF for any text that begins with none of `openings`, which are ASCII.
std::string AnyTextBut(const std::vector<std::string_view>& openings, std::string unless = "") {
  std::map<char, std::vector<std::string_view>> rests;
  for (const std::string_view opening : openings) {
    if (opening.empty()) return "";
    rests[opening.front()].push_back(opening.substr(1));
  }
  std::string options = R"("")";
  for (const auto& [first, rest] : rests) {
    unless += fmt::format("\\x{:02x}", first);
    const std::string after = AnyTextBut(rest);
    if (!after.empty()) options += fmt::format(" | {} {}", Literal({&first, 1}), after);
  }
  return fmt::format("({} | [^{}] any_text)", options, unless);
}

// EBNF with the rule `answer`, given the rule `opened` for what follows an opening of calls.
std::string AnswerWithCalls(const GrammarSpec& spec) {
  const CallMarkup& markup = spec.call_form->Markup();
  if (markup.opening.empty()) return spec.call_form->AnswerRules(spec.free_text, spec.thinking);
  if (spec.free_text && !markup.bare) {
    const auto also = [](std::string_view opening, std::string_view rule) {
      return opening.empty() ? "" : fmt::format("({}, {}), ", Literal(opening), rule);
    };
    const std::string others =
        also(markup.other_opening, "opened") + also(markup.inner_opening, "call");
    return fmt::format("answer ::= TagDispatch(({}, opened), {}loop_after_dispatch={})",
                       Literal(markup.opening), others, spec.several_calls);
  }
  const std::string calls = Literal(markup.bare ? "" : markup.opening) + " opened";
  const std::string more = fmt::format(" ({} {})*", Literal(markup.separator), calls);
  std::string answer = fmt::format("answer ::= {}{}", calls, spec.several_calls ? more : "");
  if (!spec.free_text) return answer;
  // Neither a call, nor a thought with a call after it, may pass as text.
  std::vector<std::string_view> openings = {"{", markup.opening};
  if (spec.thinking == Thinking::kOptional) openings.push_back(spec.thought_form->begin);
  return fmt::format(R"({} | [ \t\r\n]* {})"
                     "\nany_text ::= TagDispatch(loop_after_dispatch=false)",
                     answer, AnyTextBut(openings, R"( \t\r\n)"));
}

Grammar Calls(const GrammarSpec& spec) {
  schema::Rewriter rewriter(spec.call_form->Markup().has_quoted_values);
  std::vector<std::string> calls;
  for (const ToolSchema& tool : spec.tools) {
    const std::string where = fmt::format(", in the tool `{}`", tool.name);
    const std::string arguments = For(
        tool.parameters.field,
        [&] { return rewriter.AddRule(tool.parameters.schema, spec.call_form->Markup().tags); },
        where);
    calls.push_back(
        For("tools", [&] { return spec.call_form->CallRule({tool.name, arguments}); }, where));
  }
  return For("tools", [&] {
    return Grammar::FromEBNF(
        fmt::format("{}\ncall ::= {}\nopened ::= {}\n{}", rewriter.FinishRules(),
                    fmt::join(calls, " | "), spec.call_form->OpenedRule(spec.several_calls),
                    AnswerWithCalls(spec)),
        "answer");
  });
}

Grammar Thoughts(const ThoughtForm& form, Thinking thinking) {
  std::string rest = "text " + Literal(form.end);
  if (form.newlines_after > 0) rest += fmt::format(R"( "\n"{{0,{}}})", form.newlines_after);
  const std::string opening = Literal(WithoutTrailingSpace(form.opening));
  // Whatever could end the thought for its reader.
  std::vector<std::string> barred = {Literal(form.end)};
  if (form.HasHeaders()) {
    barred.clear();
    std::ranges::transform(form.markers, std::back_inserter(barred), Literal);
  }
  return Grammar::FromEBNF(
      fmt::format("root ::= {}\ntext ::= TagDispatch(excludes=({}), loop_after_dispatch=false)",
                  thinking == Thinking::kBegun ? rest : fmt::format("({} {})?", opening, rest),
                  fmt::join(barred, ", ")));
}

Grammar AfterHeader(const Grammar& content, const GrammarSpec& spec) {
  if (spec.thinking == Thinking::kNone || !spec.thought_form->HasHeaders()) return content;
  const Grammar header =
      Grammar::FromEBNF("root ::= " + Literal(spec.thought_form->content_header));
  return Grammar::Concat({header, content});
}

}  // namespace

Grammar BuildGrammar(const GrammarSpec& spec) {
  std::vector<Grammar> answers;
  if (spec.HasContent()) {
    answers.push_back(AfterHeader(For(spec.content_field, [&] { return Content(spec); }), spec));
  }
  if (!spec.tools.empty()) answers.push_back(Calls(spec));
  Grammar answer = answers.size() == 1 ? answers.front() : Grammar::Union(answers);
  if (spec.thinking == Thinking::kNone) return answer;
  return Grammar::Concat({Thoughts(*spec.thought_form, spec.thinking), answer});
}

}  // namespace outrider

// What XGRAMMAR_LOG_CUSTOMIZE leaves to its user.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  throw outrider::Error(message);
}

void LogMessageImpl(const std::string& file, int line, int /*level*/, const std::string& message) {
  // Only the place, since the message may quote a grammar or an answer.
  if (outrider::first_warning == nullptr)
    return spdlog::debug("XGrammar warns at {}:{}", file, line);
  if (!*outrider::first_warning) *outrider::first_warning = message;
}

}  // namespace xgrammar
