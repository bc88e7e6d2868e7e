// From a request's tools and thinking to its prompt, and from the model's text to its response.
#include <boost/json/parse.hpp>
#include <boost/test/unit_test.hpp>
#include <regex>

#include "outrider/config.pb.h"
#include "server/api/dialects/openai/chat_request.h"
#include "tests/server/api/dialects/byte_model.h"
#include "tests/server/api/dialects/exchange.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

namespace json = boost::json;

constexpr std::string_view kHermesTemplate = R"(
{%- for tool in tools or [] %}{{ tool.function | tojson }}{% endfor %}
{%- for m in messages %}{{ m.content }}{% for call in m.tool_calls or [] -%}
<tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
{%- endfor %}{% endfor %}{{ extra }})";
constexpr std::string_view kLlamaTemplate = R"(
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for m in messages %}{% for call in m.tool_calls or [] -%}
{"name": "{{ call.function.name }}", "parameters": {{ call.function.arguments | tojson }}}
{%- endfor %}{% endfor %})";
constexpr std::string_view kTools = R"("tools": [{"type": "function", "function": {"name": "f"}}])";

struct Fixture {
  void UseTemplate(const ChatTemplate& chat_template) {
    model.chat_template = chat_template;
    model.style = ReadChatStyle(config, model.chat_template);
  }

  static json::value Body(const std::string& members) {
    return json::parse(R"({"messages": [{"role": "user", "content": "hi"}], )" +
                       std::string(kTools) + ", " + members + "}");
  }

  CompletionRequest Chat(const std::string& members) const {
    return ReadCompletionRequest(Endpoint::kChat, Field(Body(members)), model);
  }

  std::string PromptOf(const std::string& members) const {
    return model.tokenizer.Decode(Chat(members).choices.Choice(0).prompt, false);
  }

  // The choice in each event, with a piece for each of `texts`.
  json::array Respond(const std::string& members, const std::vector<std::string>& texts,
                      FinishReason finish = FinishReason::kStop) const {
    const json::value response = test::Respond(kChatDialect, Body(members), model, {texts, finish});
    if (response.is_object()) return response.at("choices").as_array();
    json::array choices;
    for (const json::value& event : response.as_array())
      choices.push_back(event.at("choices").at(0));
    return choices;
  }

  TextModel model = test::ByteModel(4096);
  ServerConfig config;
};

BOOST_FIXTURE_TEST_SUITE(tools, Fixture)

BOOST_AUTO_TEST_CASE(TheTemplateShowsTheForm) {
  UseTemplate(ChatTemplate(kLlamaTemplate));
  BOOST_TEST((model.style.template_has_tools && model.style.call_form == &LlamaForm()));
  UseTemplate(ChatTemplate(kHermesTemplate));
  BOOST_TEST((model.style.template_has_tools && model.style.call_form == &HermesForm()));
  BOOST_TEST(PromptOf(R"("n": 1)") == R"({"name": "f"}hi)");
  // It writes calls in a form that has no parser.
  const ChatTemplate other = *ChatTemplate::Load(TEMPLATES, TEMPLATES "/headers.jinja");
  UseTemplate(other);
  BOOST_TEST(!model.style.template_has_tools);
  config.set_tool_call_parser("llama3_json");
  UseTemplate(other);
  BOOST_TEST((model.style.template_has_tools && model.style.call_form == &LlamaForm()));
  config.set_tool_call_parser("pythonic");
  test::CheckError([&] { UseTemplate(other); }, {"mistral, openai, qwen3_coder, not pythonic"});
}

BOOST_AUTO_TEST_CASE(ATemplateWithTaggedCallsTakesWhatAgentsSend) {
  UseTemplate(*ChatTemplate::Load(TEMPLATES, CHAT_TEMPLATES "/tagged-calls.jinja"));
  BOOST_TEST(
      (model.style.template_has_tools && model.style.call_form == &CallFormNamed("qwen3_xml")));
  BOOST_TEST(PromptOf(R"("tools": [], "reasoning_effort": "high", "messages": [
      {"role": "system", "content": "A"}, {"role": "developer", "content": "B"},
      {"role": "user", "content": "C"}, {"role": "system", "content": "D"}])") ==
             "(xhigh)[system]A\n\nB[user]C\n\nD[assistant]<think>\n");
  BOOST_TEST(
      PromptOf(
          R"("tools": [], "enable_thinking": false, "messages": [{"role": "system", "content": "A"}])") ==
      "[user]A[assistant]<think>\n\n</think>\n\n");
}

BOOST_AUTO_TEST_CASE(AFormWithTagsIsShownToAModelWhoseTemplateHasNoTools) {
  config.set_tool_call_parser("qwen3_coder");
  UseTemplate(*model.chat_template);
  BOOST_TEST(
      Contains(PromptOf(R"("n": 1)"), "<function=NAME>\n<parameter=KEY>\nVALUE\n</parameter>\n"));
}

BOOST_AUTO_TEST_CASE(ATemplateWithoutToolsGetsThemAsText) {
  const std::string prompt = PromptOf(R"("messages": [
      {"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"},
      {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"a\":1}"}}]},
      {"role": "tool", "content": "one"}, {"role": "tool", "content": "two"}])");
  BOOST_TEST(prompt.starts_with(
      "<system>Be brief.\n\nYou can call these functions:\n{\"name\": \"f\"}\n"));
  BOOST_TEST(prompt.ends_with(
      "<user>hi<assistant><tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": "
      "1}}\n</tool_call><user>"
      "<tool_response>\none\n</tool_response>\n<tool_response>\ntwo\n</tool_response><go>"));
}

BOOST_AUTO_TEST_CASE(OnlyTheEndOfThePromptSaysWhetherThinkingHasBegun) {
  config.set_reasoning_parser("qwen3");
  UseTemplate(ChatTemplate(kHermesTemplate));
  const auto after = [&](const std::string& end) {
    return Chat(R"("guided_regex": "a", "chat_template_kwargs": {"extra": ")" + end + "\"}")
        .grammar->thinking;
  };
  BOOST_TEST((after("<think>.") == Thinking::kOptional));
  BOOST_TEST((after("<think>\\n") == Thinking::kBegun));
  BOOST_TEST((after("<think>\\n\\n</think>\\n\\n") == Thinking::kNone));
}

BOOST_AUTO_TEST_CASE(CallsAndThinkingReachTheResponse) {
  model.style.thinking = Thinking::kBegun;
  const std::string call = R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)";
  const json::value whole = Respond(R"("n": 1)", {"so</think>" + call})[0];
  BOOST_TEST(whole.at("finish_reason") == "tool_calls");
  BOOST_TEST(whole.at_pointer("/message/content").is_null());
  BOOST_TEST(whole.at_pointer("/message/reasoning") == "so");
  BOOST_TEST(whole.at_pointer("/message/reasoning_content") == "so");
  BOOST_TEST(whole.at_pointer("/message/tool_calls/0/function/arguments") == "{}");

  const json::value events = Respond(R"("stream": true, "include_reasoning": false)",
                                     {"so</think>" + call + call, call}, FinishReason::kLength);
  BOOST_TEST(!events.at_pointer("/0/delta").as_object().contains("reasoning"));
  BOOST_TEST(events.at_pointer("/1/delta/tool_calls/0/index") == 2);
  BOOST_TEST(events.at_pointer("/0/delta/tool_calls/0/id") !=
             events.at_pointer("/0/delta/tool_calls/1/id"));
  BOOST_TEST(events.at_pointer("/1/finish_reason") == "length");
  BOOST_TEST(Respond(R"("tool_choice": "none")", {"</think>" + call})[0].at_pointer(
                 "/message/content") == call.c_str());
}

BOOST_AUTO_TEST_CASE(ACallStreamsWithNoEmptyEvent) {
  const json::value events =
      Respond(R"("stream": true)",
              {"<tool", "_call>", R"({"name": "f")", R"(, "arguments": )", R"({"a)", R"(": 1)", ""},
              FinishReason::kLength);
  BOOST_TEST(events.as_array().size() == 5);
  BOOST_TEST(events.at_pointer("/0/delta/role") == "assistant");
  BOOST_TEST(events.at_pointer("/1/delta/tool_calls/0/function/name") == "f");
  BOOST_TEST(events.at_pointer("/2/delta/tool_calls") ==
             json::parse(R"([{"index": 0, "function": {"arguments": "{\"a"}}])"));
  BOOST_TEST(events.at_pointer("/4/finish_reason") == "length");
}

BOOST_AUTO_TEST_CASE(MistralsTemplatesGetTheirOwnFormAndIds) {
  UseTemplate(*ChatTemplate::Load(TEMPLATES, CHAT_TEMPLATES "/named-calls.jinja"));
  BOOST_TEST((model.style.template_has_tools && model.style.call_form == &MistralArgsForm()));
  UseTemplate(*ChatTemplate::Load(TEMPLATES, CHAT_TEMPLATES "/listed-calls.jinja"));
  BOOST_TEST((model.style.template_has_tools && model.style.call_form == &MistralListForm()));

  const json::value whole = Respond(R"("n": 1)", {R"([TOOL_CALLS][{"name": "f"}])"})[0];
  const std::string own_id(whole.at_pointer("/message/tool_calls/0/id").as_string());
  const auto id_in_prompt = [&](const std::string& id) {
    const std::string prompt = PromptOf(R"("messages": [{"role": "user", "content": "hi"},
        {"role": "assistant", "tool_calls": [{"id": ")" +
                                        id + R"(", "function": {"name": "f"}}]},
        {"role": "tool", "content": "ok", "tool_call_id": ")" +
                                        id + R"("}])");
    std::smatch match;
    BOOST_TEST_REQUIRE(
        std::regex_search(prompt, match, std::regex(R"x("id": "([a-zA-Z0-9]{9})".*<\1>)x")),
        prompt);
    return match.str(1);
  };
  BOOST_TEST(id_in_prompt(own_id) == own_id);
  BOOST_TEST(id_in_prompt("1_with_the_same_end") == id_in_prompt("1_with_the_same_end"));
  BOOST_TEST(id_in_prompt("1_with_the_same_end") != id_in_prompt("2_with_the_same_end"));
}

BOOST_AUTO_TEST_CASE(TheOlderFunctionsGetTheOlderAnswer) {
  const json::value whole = Respond(R"("tools": null, "functions": [{"name": "g"}])",
                                    {R"(<tool_call>{"name": "g"}</tool_call>)"})[0];
  BOOST_TEST(whole.at("finish_reason") == "function_call");
  BOOST_TEST(whole.at_pointer("/message/function_call/name") == "g");
  const std::string named = R"("tools": null, "functions": [{"name": "f"}, {"name": "g"}],
                               "function_call": {"name": "g"})";
  BOOST_TEST(Chat(named).grammar->tools.at(0).name == "g");
}

BOOST_AUTO_TEST_CASE(AllowedToolsNarrowTheCallsAndNotThePrompt) {
  const auto allowing = [](const std::string& mode) {
    return R"("tools": [{"function": {"name": "f"}}, {"function": {"name": "g"}}],
              "tool_choice": {"type": "allowed_tools", "allowed_tools": {
                  "tools": [{"type": "function", "function": {"name": "g"}}], "mode": ")" +
           mode + "\"}}";
  };
  BOOST_TEST(PromptOf(allowing("auto")).find(R"({"name": "f"})") != std::string::npos);
  BOOST_TEST(*Chat(allowing("auto")).response.message.calls->names == ToolNames{"g"});
  BOOST_TEST(Chat(allowing("required")).grammar->tools.size() == 1);
}

BOOST_AUTO_TEST_CASE(ASchemaIsFoundWhereverServersTakeIt) {
  for (const char* members :
       {R"("response_format": {"type": "json_object", "schema": {"const": 1}})",
        R"("response_format": {"type": "json_schema", "schema": {"const": 1}})",
        R"("response_format": {"type": "json_object", "value": {"const": 1}})",
        R"("response_format": {"type": "json_object", "json_schema": {"schema": {"const": 1}}})",
        R"("json_schema": {"const": 1})"}) {
    BOOST_TEST(*Chat(members).grammar->json == json::parse(R"({"const": 1})"), members);
  }
  const std::string format = R"("response_format": {"type": "json_schema", "json_schema": )";
  BOOST_TEST(Chat(format + R"({"name": "x"}})").grammar->json->at("type") == "object");
  test::CheckError([&] { Chat(format + R"({"type": "array"}})"); }, {"schema is required"});
}

BOOST_AUTO_TEST_CASE(BadFieldsAreRefusedByName) {
  for (const auto& refusal : std::initializer_list<std::pair<std::string, std::string_view>>{
           {R"("tools": [{"type": "custom"}])", "tools[0].type must be"},
           {R"("tools": [{"function": {}}])", "tools[0].function.name is required"},
           {R"("tools": [{"function": {"name": "f", "parameters": {"type": "array"}}}])",
            "parameters.type must be"},
           {R"("tools": [], "tool_choice": "required")", "tool_choice needs tools"},
           {R"("tools": [{"function": {"name": "f", "strict": true}}], "ignore_eos": true)",
            "ignore_eos cannot go with a strict tool"},
           {R"("tool_choice": "any")", "tool_choice must be"},
           {R"("tool_choice": {"function": {"name": "g"}})", "is not among the tools"},
           {R"("tool_choice": "required", "min_tokens": 2)", "min_tokens cannot go with"},
           {R"("response_format": {"type": "xml"})", "response_format.type must be"},
           {R"("response_format": {"type": "json_schema"})", "json_schema is required"},
           {R"("structured_outputs": {"ebnf": "x"})", "structured_outputs.ebnf is not"},
           {R"("structured_outputs": {"json": "{"})", "structured_outputs.json is not valid"},
           {R"("structured_outputs": {"choice": []})", "choice must not be empty"},
           {R"("structured_outputs": {"regex": "a", "choice": ["a"]})",
            "cannot go with structured_outputs.regex"}}) {
    test::CheckError([&] { Chat(refusal.first); }, {refusal.second});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
