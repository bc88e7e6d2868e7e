// What is particular to /v1/responses.
#include <boost/test/unit_test.hpp>

#include "server/api/dialects/responses/string_argument.h"
#include "tests/server/api/dialects/byte_model.h"
#include "tests/server/api/dialects/exchange.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

namespace json = boost::json;

// Of the kinds that Codex sends.
constexpr std::string_view kCodexTools = R"("tools": [
    {"type": "function", "name": "run", "strict": false},
    {"type": "custom", "name": "patch", "description": "Edits.",
     "format": {"type": "grammar", "syntax": "lark", "definition": "start: HUNK"}},
    {"type": "namespace", "name": "agents", "description": "For helpers.",
     "tools": [{"type": "function", "name": "spawn"},
               {"type": "function", "name": "later", "defer_loading": true}]},
    {"type": "tool_search", "execution": "client"}, {"type": "web_search"}])";

struct ResponsesFixture {
  static json::value Body(const std::string& members) {
    return ParseJson(R"({"input": "hi", )" + std::string(kCodexTools) + ", " + members + "}");
  }
  CompletionRequest Read(const std::string& members) const {
    return kResponsesDialect.read(Field(Body(members)), model).request;
  }
  std::string PromptOf(const std::string& members) const {
    return test::PromptFor(kResponsesDialect, Body(members), model);
  }
  json::value Respond(const std::string& members, const test::ModelsText& text) const {
    return test::Respond(kResponsesDialect, Body(members), model, text);
  }

  TextModel model = test::ByteModel(4096);
};

BOOST_FIXTURE_TEST_SUITE(responses, ResponsesFixture)

BOOST_AUTO_TEST_CASE(TheModelSeesEveryToolOfTheClientAsAFunction) {
  const std::string prompt = PromptOf(R"("store": false)");
  for (const char* text :
       {"\"run\"", "start: HUNK", "agents__spawn", "For helpers.", "tool_search"}) {
    BOOST_TEST(Contains(prompt, text), text);
  }
  BOOST_TEST((!Contains(prompt, "web_search") && !Contains(prompt, "agents__later")));
  const std::string unloadable =
      R"("tools": [{"type": "function", "name": "later", "defer_loading": true}])";
  BOOST_TEST(Contains(PromptOf(unloadable), "later"));
}

BOOST_AUTO_TEST_CASE(CallsComeBackAsTheClientsKindsAndCanBeSentAgain) {
  const std::string text = HermesForm().Write({{{"agents__spawn", R"({"a": 1})"},
                                                {"patch", R"({"input": "+\"x\"\n"})"},
                                                {"tool_search", R"({"query": "q"})"}}});
  json::array output = Respond(R"("store": true)", {{text}}).at("output").as_array();
  json::value body = Body(R"("input": [{"role": "user", "content": "hi"}])");
  for (json::value& item : output) {
    body.at("input").as_array().push_back(item);
    for (const char* key : {"id", "call_id", "status"})
      BOOST_TEST(item.as_object().erase(key) == 1);
  }
  BOOST_TEST(output == ParseJson(R"([
      {"type": "function_call", "namespace": "agents", "name": "spawn", "arguments": "{\"a\": 1}"},
      {"type": "custom_tool_call", "name": "patch", "input": "+\"x\"\n"},
      {"type": "tool_search_call", "execution": "client", "arguments": {"query": "q"}}])"));
  BOOST_TEST(Contains(test::PromptFor(kResponsesDialect, body, model), text));
}

BOOST_AUTO_TEST_CASE(ACustomToolsTextStreams) {
  const json::value events =
      Respond(R"("stream": true)",
              {{R"(<tool_call>{"name": "patch", "arguments": {"input)", R"(": "a\)", R"(nb"}})"}});
  std::vector<std::string> deltas;
  for (const json::value& event : events.as_array()) {
    if (event.at("type") == "response.custom_tool_call_input.delta")
      deltas.emplace_back(event.at("delta").as_string());
  }
  BOOST_TEST(deltas == (std::vector<std::string>{"a", "\nb"}));
}

BOOST_AUTO_TEST_CASE(AStringArgumentIsTheSameHoweverItIsSplit) {
  for (const auto& [arguments, text] : std::initializer_list<std::pair<std::string, std::string>>{
           {R"( { "any key" : "é\u00e9\ud83d\ude00\\\"", "b": "c"})", "éé😀\\\""},
           {R"({"input": "\ud83d\q"})", "\xEF\xBF\xBD\\q"},
           {R"({"input": 1})", R"({"input": 1})"},
           {R"({"input": "cut \ud83d\ud)", "cut "}}) {
    for (size_t cut = 0; cut <= arguments.size(); ++cut) {
      StringArgument reader;
      std::string found = reader.Push(arguments.substr(0, cut));
      found += reader.Push(arguments.substr(cut));
      BOOST_TEST(found == text);
    }
  }
}

BOOST_AUTO_TEST_CASE(ToolsThatComeLaterLeaveTheStartOfThePrompt) {
  const std::string before = PromptOf(R"("store": false)");
  for (const std::string type : {"additional_tools", "tool_search_output"}) {
    const std::string input =
        R"("input": [{"role": "user", "content": "hi"}, {"type": ")" + type +
        R"(", "call_id": "a", "tools": [{"type": "function", "name": "new"}]}])";
    BOOST_TEST(PromptOf(input).starts_with(before.substr(0, before.find("<go>"))));
    BOOST_TEST(Contains(PromptOf(input), R"({"name": "new"})"));
    BOOST_TEST(Read(input).response.message.calls->names->contains("new"));
  }
  BOOST_TEST(PromptOf(R"("tools": null, "input": [{"type": "additional_tools", )" +
                      std::string(kCodexTools) + R"(}, {"role": "user", "content": "hi"}])") ==
             before);
}

BOOST_AUTO_TEST_CASE(AnotherAgentsMessageIsTheUsers) {
  BOOST_TEST(PromptOf(R"("tools": null, "input": [{"type": "agent_message", "author": "/root",
      "content": [{"type": "input_text", "text": "Task: "},
                  {"type": "encrypted_content", "encrypted_content": "Count."}]}])") ==
             "<user>Task: Count.<go>");
}

BOOST_AUTO_TEST_CASE(AnErrorNamesTheClientsOwnField) {
  const auto blamed = [&](const std::string& members) -> json::value {
    try {
      Read(members);
    } catch (const ApiError& error) {
      return ParseJson(kResponsesDialect.format_error(error)).at_pointer("/error/param");
    }
    return nullptr;
  };
  BOOST_TEST(blamed(R"("prompt": {"id": "pmpt_1"})") == "prompt");
  BOOST_TEST(blamed(R"("input": )" + JsonString(std::string(model.context, 'a'))) == "input");
}

BOOST_AUTO_TEST_CASE(ToolChoices) {
  const std::string spawn = R"({"type": "function", "namespace": "agents", "name": "spawn"})";
  const CompletionRequest named = Read(R"("tool_choice": )" + spawn);
  BOOST_TEST((named.grammar->tools.at(0).name == "agents__spawn" && !named.grammar->several_calls));
  const CompletionRequest allowed = Read(
      R"("tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "web_search"}, )" +
      spawn + "]}");
  BOOST_TEST(*allowed.response.message.calls->names == ToolNames{"agents__spawn"});
  BOOST_TEST(!allowed.grammar);
  BOOST_TEST(!Read(R"("tool_choice": "none")").response.message.calls);
}

BOOST_AUTO_TEST_CASE(AnAnswerThatIsCutOffIsIncomplete) {
  model.style.thinking = Thinking::kBegun;
  const json::value response = Respond(
      R"("max_output_tokens": 9)",
      {{R"(so</think>Now.<tool_call>{"name": "run", "arguments": {"a)"}, FinishReason::kLength});
  BOOST_TEST(response.at("status") == "incomplete");
  BOOST_TEST(response.at_pointer("/incomplete_details/reason") == "max_output_tokens");
  BOOST_TEST(response.at_pointer("/output/1/status") == "completed");
  BOOST_TEST(response.at_pointer("/output/2/status") == "incomplete");
  BOOST_TEST(response.at_pointer("/output/2/arguments") == R"({"a)");
  BOOST_TEST(response.at_pointer("/usage/output_tokens_details/reasoning_tokens") == 3);
  BOOST_TEST(response.at_pointer("/usage/input_tokens_details/cached_tokens") == 2);
}

BOOST_AUTO_TEST_CASE(BadFieldsAreRefusedByName) {
  for (
      const auto& refusal : std::initializer_list<std::pair<std::string, std::string_view>>{
          {R"("previous_response_id": "resp_1")",
           "previous_response_id cannot be used, since this server stores nothing"},
          {R"("conversation": "c")", "conversation cannot"},
          {R"("background": true)", "background cannot"},
          {R"("input": [{"id": "msg_1"}])", "input[0] cannot"},
          {R"("input": [])", "input must not be empty"},
          {R"("input": [{"role": "critic", "content": ""}])", "input[0].role must be"},
          {R"("input": [{"role": "user", "content": [{"type": "input_image"}]}])",
           "input[0].content[0].type is not supported: this server takes text only"},
          {R"("input": [{"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image"}]}])",
           "text only"},
          {R"("input": [{"type": "mcp_call"}])", "input[0].type is a kind of item"},
          {R"("tools": [{"type": "function", "function": {"name": "f"}}])",
           "tools[0].name is required"},
          {R"("tool_choice": {"type": "web_search"})", "tool_choice.type is a kind of tool"},
          {R"("tool_choice": {"type": "function", "name": "spawn"})",
           "tool_choice.name is not among"},
          {R"("tools": [{"type": "web_search"}], "tool_choice": "required")",
           "tool_choice needs tools"},
          {R"("top_logprobs": 2)", "top_logprobs asks for logprobs"},
          {R"("text": {"format": {"type": "xml"}})", "text.format.type must be"},
          {R"("text": {"format": {"type": "json_schema"}})", "text.format.schema is required"},
          {R"("response_format": {})", "response_format is another API's: use text"},
          {R"("max_tokens": 9)", "max_tokens is another API's: use max_output_tokens"},
          {R"("max_output_tokens": 0)", "max_output_tokens must be"}}) {
    test::CheckError([&] { Read(refusal.first); }, {refusal.second});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
