#include "server/text/chat_template/chat_template.h"

#include <boost/json/value.hpp>
#include <future>

#include "server/text/chat_template/evaluator.h"
#include "server/text/chat_template/parser.h"
#include "server/text/chat_template/text.h"
#include "tests/support/errors.h"
#include "tests/support/saved_forms.h"
#include "tests/support/temp_dir.h"

namespace outrider {
namespace {

using jinja::Repeat;
using test::CheckError;

std::string Render(const std::string& source, const boost::json::object& variables = {}) {
  return ChatTemplate(source).Render(variables);
}

void CheckParseError(const std::string& source, std::string_view message) {
  CheckError([&] { return ChatTemplate(source, "t.jinja"); }, {message});
}

void CheckRenderError(const std::string& source, std::string_view message) {
  const ChatTemplate parsed(source);
  CheckError([&] { parsed.Render({}); }, {message});
}

// A template that sets n.v to `expression` many times over.
std::string Iterate(std::string_view expression) {
  return fmt::format(
      "{{% set n = namespace(v='x') %}}{{% for i in range(100000) %}}"
      "{{% set n.v = {} %}}{{% endfor %}}",
      expression);
}

struct ModelFolder : test::TempDir {
  void WriteConfig(std::string_view text) const { Write("tokenizer_config.json", text); }

  std::string Rendered(const boost::json::object& variables = {}) const {
    return ChatTemplate::Load(Path()).value().Render(variables);
  }

  void CheckLoadError(std::initializer_list<std::string_view> parts) const {
    CheckError([&] { ChatTemplate::Load(Path()); }, parts);
  }
};

BOOST_FIXTURE_TEST_CASE(AModelMayHaveNoTemplate, ModelFolder) {
  BOOST_TEST(!ChatTemplate::Load(Path()).has_value());
  WriteConfig(R"({"chat_template": null, "eos_token": "</s>"})");
  BOOST_TEST(!ChatTemplate::Load(Path()).has_value());
}

BOOST_FIXTURE_TEST_CASE(TheOverrideBeatsTheFileWhichBeatsTheConfig, ModelFolder) {
  WriteConfig(R"({"chat_template": "config{{ eos_token }}", "eos_token": "."})");
  BOOST_TEST(Rendered() == "config.");
  BOOST_TEST(Rendered({{"eos_token", "!"}}) == "config!");

  Write("chat_template.jinja", "file{{ eos_token }}\n");
  Write("additional_chat_templates/tool_use.jinja", "tools");
  const boost::json::object with_tools = {{"tools", boost::json::array()}};
  BOOST_TEST(Rendered() == "file.");
  BOOST_TEST(Rendered(with_tools) == "tools");

  const auto mine = ChatTemplate::Load(Path(), Write("mine.jinja", "mine{{ eos_token }}"));
  BOOST_TEST(mine.value().Render(with_tools) == "mine.");
  BOOST_TEST(ChatTemplate::FromText(Path(), "text{{ eos_token }}").Render(with_tools) == "text.");
}

BOOST_FIXTURE_TEST_CASE(AProcessorsTemplateWinsOnlyWhereThereIsAProcessor, ModelFolder) {
  const boost::json::object with_tools = {{"tools", boost::json::array()}};
  Write("chat_template.json", R"({"chat_template": "processor{{ eos_token }}"})");
  WriteConfig(R"({"tokenizer_class": "GemmaTokenizer"})");
  BOOST_TEST(Rendered() == "processor<eos>");
  BOOST_TEST(Rendered(with_tools) == "processor<eos>");

  WriteConfig(R"({"chat_template": "tokenizer"})");
  BOOST_TEST(Rendered() == "tokenizer");
  WriteConfig(R"({"chat_template": "tokenizer", "processor_class": "LlavaProcessor"})");
  BOOST_TEST(Rendered() == "processor");
  BOOST_TEST(Rendered(with_tools) == "tokenizer");
  BOOST_TEST(ChatTemplate::FromText(Path(), "mine").Render({}) == "mine");

  Write("chat_template.json", R"({"chat_template": 1})");
  CheckLoadError({"chat_template.json: chat_template must be a string"});
  Write("chat_template.json", R"({"chat_template": "\n{% if x %}"})");
  CheckLoadError({"chat_template.json: chat_template:2: this block has no 'endif'"});
}

BOOST_FIXTURE_TEST_CASE(TheClassAndTheExtraTokensGiveVariablesToo, ModelFolder) {
  WriteConfig(R"({"tokenizer_class": "LlamaTokenizerFast", "unk_token": null,
      "extra_special_tokens": {"turn_token": "<t>"},
      "chat_template": "{{ bos_token ~ unk_token ~ turn_token ~ eos_token }}"})");
  BOOST_TEST(Rendered() == "<s><t></s>");
}

BOOST_FIXTURE_TEST_CASE(NamedTemplateFilesCountBesideTheConfigs, ModelFolder) {
  WriteConfig(R"({"chat_template": "config"})");
  Write("additional_chat_templates/tool_use.jinja", "tools");
  BOOST_TEST(Rendered({{"tools", boost::json::array()}}) == "tools");
  Write("additional_chat_templates/default.jinja", "named");
  BOOST_TEST(Rendered() == "named");
}

BOOST_FIXTURE_TEST_CASE(FilesReadTheSameHoweverTheyWereSaved, ModelFolder) {
  const std::string config =
      R"({"bos_token": "<é>", "chat_template": "{{ bos_token ~ eos_token }}"})";
  const std::vector<std::string> maps = test::SavedJsonForms(R"({"eos_token": "."})");
  for (const std::string& form : test::SavedJsonForms(config)) {
    WriteConfig(form);
    for (const std::string& map : maps) {
      Write("special_tokens_map.json", map);
      BOOST_TEST(Rendered() == "<é>.");
    }
  }
  // Blank lines in a template are part of the prompt.
  for (const std::string& form : test::SavedForms("{% if true %}\né\n\n{{ '\n' }}{% endif %}.\n")) {
    const std::filesystem::path file = Write("chat_template.jinja", form);
    BOOST_TEST(Rendered() == "é\n\n\n.");
    BOOST_TEST(ChatTemplate::Load(Path() / "other", file).value().Render({}) == "é\n\n\n.");
  }
}

BOOST_FIXTURE_TEST_CASE(BadFilesAreNamed, ModelFolder) {
  CheckError([&] { ChatTemplate::Load(Path(), Path() / "absent.jinja"); }, {"absent.jinja"});
  WriteConfig("{");
  CheckLoadError({"tokenizer_config.json", "not valid JSON"});
  WriteConfig(R"({"bos_token": 1})");
  CheckLoadError({"tokenizer_config.json", "bos_token must be a string"});
  WriteConfig(R"({"chat_template": [{"name": "default"}]})");
  CheckLoadError({"tokenizer_config.json", "chat_template must be a string"});
  WriteConfig(R"({"chat_template": [{"name": "rag", "template": ""}]})");
  CheckLoadError({"tokenizer_config.json", "no template named \"default\""});
  WriteConfig(R"({"chat_template": "a\n{{ 1 + }}"})");
  CheckLoadError({"tokenizer_config.json: chat_template:2: expected an expression, got '}}'"});

  std::filesystem::create_symlink("lost", Path() / "chat_template.jinja");
  CheckLoadError({"chat_template.jinja: cannot be read"});
  Write("lost", "a\r\n{# b\n#}\n{% if x %}\n");
  CheckLoadError({"chat_template.jinja:4: this block has no 'endif'"});
  Write("lost", "a\ncaf\xE9\n");
  CheckLoadError({"chat_template.jinja:2: not UTF-8"});
  Write("lost", "\uFEFF\r\n");
  CheckLoadError({"chat_template.jinja: is empty"});
}

BOOST_AUTO_TEST_CASE(SyntaxErrorsGiveTheLineAndTheCause) {
  CheckParseError("\n{{ x | sparkle }}", "t.jinja:2: unknown filter 'sparkle'");
  CheckParseError("\n{{ x is shiny }}", "t.jinja:2: unknown test 'shiny'");
  CheckParseError("\n{% include 'x' %}", "t.jinja:2: unknown tag 'include'");
  CheckParseError("{% if x %}\n{% endfor %}", "t.jinja:2: unexpected tag 'endfor'");
  CheckParseError("{% break %}", "'break' is outside any loop");
  CheckParseError("{{ 'a }}\n\n", "t.jinja:1: a string is never closed");
  CheckParseError("{{ x\n\n", "t.jinja:1: '{{' is never closed");
  CheckParseError("{{ x § y }}", "unexpected character '§'");
  CheckParseError("{{ 99999999999999999999 }}", "too large");
}

BOOST_AUTO_TEST_CASE(FaultsGiveTheLineAndTheCause) {
  CheckRenderError("\n\n{{ missing.role }}", "line 3: 'missing' is undefined");
  CheckRenderError("{{ 'a' + {}.content }}", "dict has no attribute 'content'");
  CheckRenderError("{{ 'a' + none }}", "'+' does not apply to str and none");
  CheckRenderError("{% if true %}{{ 1 | sparkle }}{% endif %}", "unknown filter 'sparkle'");
  CheckRenderError("{{ 2 ** 64 }}", "more than 64 bits");
  CheckRenderError("{{ raise_exception('Roles must ' ~ 'alternate') }}", "Roles must alternate");
}

BOOST_AUTO_TEST_CASE(DeepSyntaxIsRefused) {
  for (const char* opener : {"(", "[", "-", "not ", "1 + ", "a.", "a | ", "1 if 1 else "}) {
    CheckParseError("{{ " + Repeat(opener, 20'000) + "a }}", "nested more than");
  }
  CheckParseError(Repeat("{% if 1 %}", 20'000), "nested more than");
  CheckParseError("{% set " + Repeat("(", 20'000) + " %}", "nested more than");
}

BOOST_AUTO_TEST_CASE(RunawayTemplatesAreStopped) {
  CheckRenderError("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recurse too deeply");
  CheckRenderError("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", "recurse too deeply");
  CheckRenderError("{{ range(10 ** 18) }}", "more than 100000 numbers");
  CheckRenderError("{{ 'ab' * 2 ** 62 }}", "larger than 64 MiB");
  CheckRenderError("{{ [1] * 2 ** 62 }}", "larger than 64 MiB");
  CheckRenderError("{{ '%999999999d' % 1 }}", "overlong field");
  CheckRenderError(Iterate("n.v ~ n.v"), "larger than 64 MiB");
  CheckRenderError(Iterate("[n.v, n.v]"), "larger than 64 MiB");
  CheckRenderError(Iterate("[n.v]"), "nested more than");
  BOOST_TEST(Render(Iterate("namespace(next=n.v, root=n)") + "done") == "done");
}

BOOST_AUTO_TEST_CASE(TheBudgetEndsALongOrHungryRendering) {
  const auto run = [](const std::string& source, jinja::Budget budget) {
    jinja::Render(jinja::Parse(source, "t"), {}, budget);
  };
  const std::string endless = Repeat("{% for i in range(9999) %}", 4) + Repeat("{% endfor %}", 4);
  CheckError([&] { run(endless, jinja::Budget(std::chrono::milliseconds(1))); }, {"too long"});
  const std::string wide = "{% set s = 's' * 2 ** 22 %}{{ [" + Repeat("s | length,", 5000) + "] }}";
  CheckError([&] { run(wide, jinja::Budget(std::chrono::milliseconds(200))); }, {"too long"});
  const jinja::Budget small(std::chrono::hours(1), size_t{16} << 20);
  CheckError([&] { run(Iterate("namespace(a='x' * 9999)"), small); }, {"too much memory"});
}

BOOST_AUTO_TEST_CASE(DeepInputIsRefused) {
  boost::json::value nested;
  for (int i = 0; i < 500; ++i) nested = boost::json::object{{"a", std::move(nested)}};
  CheckError([&] { Render("", {{"tools", nested}}); }, {"'tools'", "nested more than"});
}

BOOST_AUTO_TEST_CASE(BytesThatAreNotUtf8PassThrough) {
  BOOST_TEST(Render("{{ (s | trim)[1:] }}{{ s | length }}", {{"s", " a\xFF\xE4\xB8 "}}) ==
             "\xFF\xE4\xB8"
             "6");
}

BOOST_AUTO_TEST_CASE(ThreadsShareATemplate) {
  const ChatTemplate shared(Iterate("i + id") + "{{ n.v }}");
  std::vector<std::future<std::string>> results(4);
  for (size_t id = 0; id < results.size(); ++id) {
    results[id] = std::async(std::launch::async, [&, id] { return shared.Render({{"id", id}}); });
  }
  for (size_t id = 0; id < results.size(); ++id) {
    BOOST_TEST(results[id].get() == std::to_string(99'999 + id));
  }
}

}  // namespace
}  // namespace outrider
