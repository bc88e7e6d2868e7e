// The reader of the qwen3_coder form.
#include <fmt/core.h>

#include <boost/json/parse.hpp>
#include <random>

#include "server/text/calls/argument_types.h"
#include "server/text/json.h"
#include "tests/server/text/answer/parse_every_way.h"

namespace outrider {
namespace {

using test::Check;
using test::CheckIsContent;

// The tool `f` has these parameters.
MessageOptions TaggedWith(std::string_view parameters) {
  MessageOptions options = test::Calls(Qwen3CoderForm());
  boost::json::object schemas;
  schemas["f"] = boost::json::parse(parameters);
  options.calls->parameters = std::make_shared<boost::json::object>(std::move(schemas));
  return options;
}

MessageOptions TaggedTextAndNumber() {
  return TaggedWith(R"({"properties": {"a": {"type": "string"}, "b": {"type": "integer"}}})");
}

std::string TaggedCall(std::string_view body) {
  return fmt::format("<tool_call>\n<function=f>\n{}</function>\n</tool_call>", body);
}

std::string TaggedValue(std::string_view key, std::string_view value) {
  return fmt::format("<parameter={}>\n{}\n</parameter>\n", key, value);
}

// Each text, as the value of `a`, must give the JSON beside it.
void CheckTaggedValues(std::string_view parameters,
                       std::initializer_list<std::pair<const char*, const char*>> cases) {
  BOOST_TEST_INFO_SCOPE(parameters);
  for (const auto& [text, json] : cases) {
    Check(TaggedWith(parameters), TaggedCall(TaggedValue("a", text)),
          {.calls = {{"f", fmt::format(R"({{"a": {}}})", json)}}});
  }
}

BOOST_AUTO_TEST_SUITE(tagged_calls)

BOOST_AUTO_TEST_CASE(AValueHasTheTypeOfItsProperty) {
  const auto check = [](std::string_view schema,
                        std::initializer_list<std::pair<const char*, const char*>> cases) {
    CheckTaggedValues(
        fmt::format(R"({{"properties": {{"a": {}}}, "$defs": {{"s": {{"type": "string"}}}}}})",
                    schema),
        cases);
  };
  for (const char* text :
       {R"({"type": "string"})", R"({"type": "str"})", R"({"$ref": "#/$defs/s"})",
        R"({"enum": ["12", "null"]})", R"({"const": "12"})", R"({"minLength": 1})",
        R"({"allOf": [{"$ref": "#/$defs/s"}, {"type": ["string", "null"]}]})"}) {
    check(text, {{"12", R"("12")"},
                 {"null", R"("null")"},
                 {"[1]", R"("[1]")"},
                 {"", R"("")"},
                 {"\n \"é\\\t\n", R"("\n \"é\\\t\n")"}});
  }
  for (const char* optional : {R"({"type": ["string", "null"]})", R"({"enum": ["12", null]})",
                               R"({"anyOf": [{"$ref": "#/$defs/s"}, {"type": "null"}]})",
                               R"({"$ref": "#/$defs/s", "nullable": true})"}) {
    check(optional, {{"null", "null"},
                     {"None", "null"},
                     {"none", R"("none")"},
                     {"12", R"("12")"},
                     {"None.", R"("None.")"},
                     {"null\n", R"("null\n")"},
                     {"", R"("")"}});
  }
  check(R"({"type": "number"})", {{" -1.50 ", "-1.50"},
                                  {"123456789012345678901", "123456789012345678901"},
                                  {"007", R"("007")"},
                                  {"NaN", R"("NaN")"},
                                  {"None", "null"},
                                  {"", R"("")"}});
  check(R"({"type": ["integer", "null"]})", {{"", "null"}, {"1, \"b\": 2", R"("1, \"b\": 2")"}});
  check(R"({"type": "boolean"})", {{"True", "true"}, {"false", "false"}, {"yes", R"("yes")"}});
  check(R"({"oneOf": [{"type": "string"}, {"type": "integer"}]})",
        {{"3", "3"}, {"3.0", R"("3.0")"}});
  check(R"({"type": "array"})",
        {{"[1,\n \"True\"]", "[1,\n \"True\"]"},
         {"[\"a\nb\"]", R"(["a\nb"])"},
         {"[a]", R"("[a]")"},
         {R"([{'it\'s': "'", '"\x1b': None}])", R"([{"it's": "'", "\"\u001b": null}])"},
         {R"(["</parameter><parameter=b>"])", R"(["</parameter><parameter=b>"])"}});
  for (const char* any : {"{}", "true", R"({"type": "unheard"})", R"({"$ref": "#/nowhere"})",
                          R"({"$ref": "#/properties/a"})", R"({"anyOf": 1, "enum": []})"}) {
    check(any, {{"12", "12"}, {"{}", "{}"}, {"{x}", R"("{x}")"}, {"\"q\"", R"("\"q\"")"}});
  }
}

BOOST_AUTO_TEST_CASE(AKeyIsFoundWhereverTheSchemaHasIt) {
  for (
      const char* parameters :
      {R"({"$ref": "#/definitions/p", "definitions": {"p": {"properties": {"a": {"type": "string"}}}}})",
       R"({"anyOf": [{"properties": {"b": {}}}, {"properties": {"a": {"type": "string"}}}]})",
       R"({"additionalProperties": {"type": "string"}})",
       R"({"patternProperties": {"^a": {"type": "string"}}})"}) {
    CheckTaggedValues(parameters, {{"12", R"("12")"}});
  }
  CheckTaggedValues(R"({"properties": {"b": {"type": "string"}}, "additionalProperties": false})",
                    {{"12", "12"}, {"x", R"("x")"}});
}

BOOST_AUTO_TEST_CASE(TheSearchForTypesEnds) {
  const ArgumentTypes types(boost::json::parse(R"({"properties": {"a": {"$ref": "#/$defs/x"}},
      "$defs": {"x": {"anyOf": [{"$ref": "#/$defs/x"}, {"$ref": "#/$defs/x"}, {"$ref": "#/$defs/x"},
                                {"$ref": "#/$defs/x"}]}}})"));
  BOOST_TEST(types.Of("a") == schema::kAnyType);
}

BOOST_AUTO_TEST_CASE(TagsInAValueAreText) {
  const std::string example = TaggedCall(TaggedValue("b", "1") + TaggedValue("a", "x"));
  for (const std::string& text : std::vector<std::string>{
           "a < b", "</parameter>", "x\n</parameter>\ny", "<tool_call>", "</tool_call>\n</think>",
           "grep '<parameter=b>1</parameter><parameter=c>' x", "x\n<parameter=c>\ny",
           "<function=g>\n</function>\nz", example,
           fmt::format("Either\n{0}\n{0}\nor not.", example)}) {
    Check(TaggedTextAndNumber(), TaggedCall(TaggedValue("a", text) + TaggedValue("b", "2")),
          {.calls = {{"f", fmt::format(R"({{"a": {}, "b": 2}})", JsonString(text))}}});
  }
  Check(TaggedTextAndNumber(), TaggedCall(TaggedValue("a", "<tool_call>\n<function=g>")),
        {.calls = {{"f", R"({"a": "<tool_call>\n<function=g>"})"}}});
}

BOOST_AUTO_TEST_CASE(TagsThatModelsLeaveOutAreNotMissed) {
  const std::vector<std::string_view> parts = {"<tool_call>\n",  "<function=f>\n<parameter=a>\nx\n",
                                               "</parameter>\n", "<parameter=b>\n2\n",
                                               "</parameter>\n", "</function>\n",
                                               "</tool_call>"};
  const test::WholeMessage expected = {"", "So.", {{"f", R"({"a": "x", "b": 2})"}}};
  for (unsigned kept = 0; kept < 1U << parts.size(); ++kept) {
    if ((kept & 0b1010) != 0b1010 || kept < 0b10000) continue;
    std::string text = "So.\n\n";
    for (size_t i = 0; i < parts.size(); ++i) text += (kept >> i & 1) != 0 ? parts[i] : "";
    Check(TaggedTextAndNumber(), text, expected);
  }
  for (const char* text :
       {"So.<tool_call><function=f><parameter=a>x</parameter><parameter=b>2</parameter></function>",
        "So.<tool_call>\n<function=f\n<parameter=a\nx</parameter>\n <parameter=b>2\n</function>",
        R"(So.<tool_call> <function=f>{"a": "x", "b": 2}</function></tool_call>)",
        R"(So.<tool_call> {"name": "f", "arguments": {"a": "x", "b": 2}}</tool_call>)"}) {
    Check(TaggedTextAndNumber(), text, expected);
  }
  Check(TaggedTextAndNumber(),
        "<tool_call>\n<function=f>\n</function>\n<function=g>\n</function>\n</tool_call>",
        {.calls = {{"f", "{}"}, {"g", "{}"}}});
}

BOOST_AUTO_TEST_CASE(NothingThatTheModelWroteIsLost) {
  const MessageOptions options = TaggedTextAndNumber();
  for (const char* text :
       {"<tool_call>\n<function=h>\n<parameter=a>\nx\n</parameter>\n</function>\n</tool_call>",
        "Write <function=f> first.", "See <function=f>", "<tool_call>\n<function=ge"}) {
    CheckIsContent(options, text);
  }
  Check(options, "<tool_call>\n<function=f>\nOr not.", {"", "Or not.", {{"f", "{}"}}});
  Check(options, TaggedCall(TaggedValue("b", "1") + TaggedValue("b", "2")) + "Done.",
        {"", "Done.", {{"f", R"({"b": 1, "b": 2})"}}});
  // These stay open, so that no client takes them for whole.
  const std::string begun = "<tool_call>\n<function=f>\n<parameter=";
  Check(options, begun + "a>\nx\n</par", {.calls = {{"f", R"({"a": "x\n</par)"}}});
  Check(options, begun + "b>\n[1, ", {"", "", {{"f", R"({"b": [1, )"}}, true}, TextEnd::kCutOff);
  Check(options, begun + "ke", {"", "", {{"f", R"({"ke)"}}, true}, TextEnd::kCutOff);
}

BOOST_AUTO_TEST_CASE(RandomTagsAreReadAlikeHoweverTheyAreSplit) {
  const std::vector<std::string_view> parts = {"<tool_call>\n",
                                               "</tool_call>",
                                               "<function=f>",
                                               "</function>",
                                               "<parameter=a>",
                                               "<parameter=b>",
                                               "<parameter=",
                                               "</parameter>",
                                               "\n</parameter>\n",
                                               "\n",
                                               "\n",
                                               " ",
                                               "<",
                                               ">",
                                               "1",
                                               "None",
                                               "[",
                                               "]",
                                               "{}",
                                               "\""};
  const MessageOptions options =
      TaggedWith(R"({"properties": {"a": {"type": "string"}, "b": {}}})");
  std::mt19937 random(1);
  int objects = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text = round % 4 == 0 ? "" : "<function=f>\n<parameter=b>";
    for (auto count = random() % 10; count > 0; --count) text += parts[random() % parts.size()];
    if (round % 3 == 0) text += "\n</parameter>\n</function>\n</tool_call>";
    const auto end = static_cast<TextEnd>(1 + random() % 2);
    for (const test::WholeCall& call : test::ParseEveryWay(options, text, end).calls) {
      objects += ParseJsonOrNull(call.arguments).is_object() ? 1 : 0;
    }
  }
  BOOST_TEST(objects > 500);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
