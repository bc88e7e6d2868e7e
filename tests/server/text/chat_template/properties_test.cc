// Seeded property tests of the Jinja lexer, parser and evaluator.

#include <fmt/core.h>

#include "core/loader/text_file.h"
#include "server/text/chat_template/chat_template.h"
#include "tests/server/text/chat_template/template_generator.h"

namespace outrider::test {
namespace {

constexpr std::string_view kSyntax[] = {
    "{{", "}}", "{%",  "%}",  "{#",  "#}",   "-",   "+",           "(",          ")", "[",   "]",
    "{",  "}",  "'",   "\"",  "\\",  "\\u1", "|",   ",",           ".",          ":", "=",   " ",
    "\n", "\r", "1e9", "1_0", "raw", "if",   "not", "{% endif %}", "{% else %}", "é", "\xFF"};

struct Rig : Dice {
  // A template gives the same text each time, or an Error.
  void Try(const std::string& source) {
    trials.Run(source, [&] {
      const ChatTemplate parsed(source);
      const std::string text = parsed.Render(variables);
      if (source.find("strftime_now") == source.npos) BOOST_TEST(parsed.Render(variables) == text);
    });
  }

  const boost::json::object variables = boost::json::parse(R"({
    "a": 2, "b": {"role": null}, "text": " ß<i> 1\r\n世🦩", "bos_token": "<s>", "eos_token": "</s>",
    "tools": [{"function": {"name": "clock", "parameters": {"type": "object", "max": 1.5}}}],
    "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": " é "},
                 {"role": "assistant", "content": "<think>a</think>b"}]})")
                                            .as_object();
  TemplateGenerator generator{*this};
  // The words of raise_exception are the template's own, so a refusal need mention nothing.
  Trials trials{""};
};

BOOST_FIXTURE_TEST_SUITE(properties, Rig)

BOOST_AUTO_TEST_CASE(GeneratedTemplatesParseAndThenRenderOrFault) {
  for (int trial = 0; trial < 8000; ++trial) {
    const std::string source = OneIn(4) ? generator.Template() : generator.Print();
    BOOST_TEST_CONTEXT(source) { BOOST_CHECK_NO_THROW(ChatTemplate{source}); }
    Try(source);
  }
  trials.CheckBothHappened();
}

BOOST_AUTO_TEST_CASE(DamagedTemplatesRenderOrAreRefused) {
  for (const char* name : {"brackets", "headers", "schemas", "thinking"}) {
    const std::string source = ReadTextFile(fmt::format("{}/{}.jinja", TEMPLATES, name));
    for (int trial = 0; trial < 400; ++trial) Try(MutateText(source, kSyntax, *this));
  }
  for (int trial = 0; trial < 2000; ++trial) {
    Try(MutateText(generator.Template(), kSyntax, *this));
    Try(Join(kSyntax, 12));
  }
  trials.CheckBothHappened();
}

BOOST_AUTO_TEST_CASE(AnyMixOfNestingRendersOrIsRefused) {
  using Pair = std::pair<std::string_view, std::string_view>;
  constexpr Pair kBlocks[] = {{"{% if 1 %}", "{% endif %}"},
                              {"{% for a in [1] %}", "{% endfor %}"},
                              {"{% filter trim %}", "{% endfilter %}"},
                              {"{% with %}", "{% endwith %}"},
                              {"{% macro f() %}", "{% endmacro %}{{ f() }}"}};
  constexpr Pair kBrackets[] = {{"(", ")"},           {"[", "]"},    {"{1: ", "}"},
                                {"not ", ""},         {"", " or 1"}, {"b.get(1, ", ")"},
                                {"1 if 0 else ", ""}, {"[", "][0]"}, {"a is eq(", ")"}};
  const auto nest = [&](std::string text, std::span<const Pair> pairs) {
    std::string openers;
    for (size_t depth = Below(size_t{1} << Below(12)); depth > 0; --depth) {
      const auto& [opener, closer] = Pick(pairs);
      openers.insert(0, opener);
      text += closer;
    }
    return openers + text;
  };
  for (int trial = 0; trial < 300; ++trial) {
    // Within a macro, f() recurses through all of the nesting.
    Try(nest("{{ " + nest(OneIn(2) ? "f()" : "a", kBrackets) + " }}", kBlocks));
  }
  trials.CheckBothHappened();
}

BOOST_AUTO_TEST_CASE(TextThatLooksLikeSyntaxStaysText) {
  const ChatTemplate quoting("{{ text }}");
  const ChatTemplate json("{{ text | tojson(ensure_ascii=a) }}");
  const std::span<const std::string_view> valid(kSyntax, std::size(kSyntax) - 1);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::string text = Join(valid, 12) + "🦩";
    BOOST_TEST(quoting.Render({{"text", text}}) == text);
    const std::string literal = json.Render({{"text", text}, {"a", OneIn(2)}});
    BOOST_TEST(boost::json::parse(literal).as_string() == text);
    // A list prints its strings as literals, which the lexer must read back.
    const std::string list = ChatTemplate("{{ [text] }}").Render({{"text", text}});
    BOOST_TEST(ChatTemplate("{{ " + list + "[0] }}").Render({}) == text);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
