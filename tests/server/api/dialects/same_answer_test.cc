// Every API gives the same prompt and the same answer, whole or streamed in any pieces.
#include <fmt/format.h>

#include <boost/json/serialize.hpp>
#include <boost/test/unit_test.hpp>
#include <random>
#include <regex>

#include "tests/server/api/dialects/exchange.h"
#include "tests/server/api/dialects/models_of_every_kind.h"
#include "tests/support/whole_message.h"

namespace outrider {
namespace {

namespace json = boost::json;
using test::WholeMessage;

// Null if there is nothing at `pointer`.
json::value At(const json::value& root, std::string_view pointer) {
  json::error_code ignored;
  const json::value* found = root.find_pointer(pointer, ignored);
  return found != nullptr ? *found : nullptr;
}

std::string TextAt(const json::value& root, std::string_view pointer) {
  const json::value found = At(root, pointer);
  return found.is_string() ? std::string(found.get_string()) : "";
}

json::array ItemsAt(const json::value& root, std::string_view pointer) {
  const json::value found = At(root, pointer);
  return found.is_array() ? found.get_array() : json::array();
}

void AppendAt(json::value& holder, std::string_view key, const json::value& piece) {
  BOOST_TEST(!piece.as_string().empty());
  holder.at(key).as_string() += piece.as_string();
}

// What an agent does with each API.
struct Client {
  const Dialect& dialect;
  // With a system text, a question and the tools `f` and `g`.
  std::string_view first_request;
  // The whole response that a stream's events add up to.
  json::value (*join)(const json::array& events);
  WholeMessage (*read)(const json::value& response);
  // Adds the answer to the request, and the result "ok" for each of its calls.
  void (*go_on)(const json::value& response, json::array& conversation);
  std::string_view conversation_key;
};

json::value JoinChat(const json::array& events) {
  json::value message = ParseJson(R"({"reasoning": "", "content": "", "tool_calls": []})");
  json::array& calls = message.at("tool_calls").as_array();
  for (const json::value& event : events) {
    const json::value delta = At(event, "/choices/0/delta");
    const std::string before = json::serialize(message);
    message.at("reasoning").as_string() += TextAt(delta, "/reasoning");
    message.at("content").as_string() += TextAt(delta, "/content");
    for (const json::value& call : ItemsAt(delta, "/tool_calls")) {
      if (call.at("index") == calls.size()) {
        calls.push_back(call);
      } else {
        AppendAt(calls.back().at("function"), "arguments", At(call, "/function/arguments"));
      }
    }
    BOOST_TEST((&event == events.begin() || &event == &events.back() ||
                json::serialize(message) != before));
  }
  const json::value finish = At(events.back(), "/choices/0/finish_reason");
  return json::object{
      {"choices", json::array{json::object{{"message", message}, {"finish_reason", finish}}}}};
}

WholeMessage ReadChatResponse(const json::value& response) {
  const json::value message = At(response, "/choices/0/message");
  WholeMessage whole = {TextAt(message, "/reasoning"), TextAt(message, "/content")};
  for (const json::value& call : ItemsAt(message, "/tool_calls")) {
    whole.calls.push_back({TextAt(call, "/function/name"), TextAt(call, "/function/arguments")});
  }
  return whole;
}

void GoOnWithChat(const json::value& response, json::array& messages) {
  messages.push_back(At(response, "/choices/0/message"));
  for (const json::value& call : ItemsAt(messages.back(), "/tool_calls")) {
    messages.push_back({{"role", "tool"}, {"tool_call_id", call.at("id")}, {"content", "ok"}});
  }
}

json::value JoinResponses(const json::array& events) {
  json::array output;
  for (const json::value& event : events) {
    BOOST_TEST(event.at("sequence_number") == &event - events.begin());
    const std::string type = TextAt(event, "/type");
    if (type == "response.output_item.added") output.push_back(event.at("item"));
    if (At(event, "/output_index").is_null()) continue;
    BOOST_TEST(event.at("output_index") == output.size() - 1);
    json::value& item = output.back();
    if (type == "response.content_part.added")
      item.at("content").as_array().push_back(event.at("part"));
    if (type.ends_with("_text.delta"))
      AppendAt(item.at("content").at(0), "text", event.at("delta"));
    if (type.ends_with("_arguments.delta")) AppendAt(item, "arguments", event.at("delta"));
    if (type != "response.output_item.done") continue;
    item.at("status") = At(event, "/item/status");
    BOOST_TEST(item == event.at("item"));
  }
  BOOST_TEST(At(events.back(), "/response/output") == output);
  return events.back().at("response");
}

WholeMessage ReadResponsesResponse(const json::value& response) {
  WholeMessage whole;
  for (const json::value& item : ItemsAt(response, "/output")) {
    if (item.at("type") == "reasoning") whole.reasoning += TextAt(item, "/content/0/text");
    if (item.at("type") == "message") whole.content += TextAt(item, "/content/0/text");
    if (item.at("type") != "function_call") continue;
    whole.calls.push_back({TextAt(item, "/name"), TextAt(item, "/arguments")});
  }
  return whole;
}

void GoOnWithResponses(const json::value& response, json::array& input) {
  const json::array output = ItemsAt(response, "/output");
  input.insert(input.end(), output.begin(), output.end());
  for (const json::value& item : output) {
    if (item.at("type") != "function_call") continue;
    input.push_back(
        {{"type", "function_call_output"}, {"call_id", item.at("call_id")}, {"output", "ok"}});
  }
}

json::value JoinMessages(const json::array& events) {
  BOOST_TEST(events.front().at("type") == "message_start");
  BOOST_TEST(events.back().at("type") == "message_stop");
  json::value message = events.front().at("message");
  json::array blocks;
  std::string input;
  for (const json::value& event : events) {
    if (event.at("type") == "content_block_start") blocks.push_back(event.at("content_block"));
    if (event.at("type") == "message_delta")
      message.at("stop_reason") = At(event, "/delta/stop_reason");
    if (At(event, "/index").is_null()) continue;
    BOOST_TEST(event.at("index") == blocks.size() - 1);
    for (const std::string key : {"text", "thinking", "signature"}) {
      if (const auto piece = At(event, "/delta/" + key); !piece.is_null())
        AppendAt(blocks.back(), key, piece);
    }
    input += TextAt(event, "/delta/partial_json");
    if (event.at("type") != "content_block_stop" || blocks.back().at("type") != "tool_use")
      continue;
    const json::value parsed = ParseJsonOrNull(input);
    blocks.back().at("input") =
        parsed.is_object() ? parsed : json::object{{"invalid_arguments", input}};
    input.clear();
  }
  message.at("content") = blocks;
  return message;
}

WholeMessage ReadMessagesResponse(const json::value& response) {
  WholeMessage whole;
  for (const json::value& block : ItemsAt(response, "/content")) {
    whole.reasoning += TextAt(block, "/thinking");
    whole.content += TextAt(block, "/text");
    if (block.at("type") != "tool_use") continue;
    const json::value invalid = At(block, "/input/invalid_arguments");
    whole.calls.push_back({TextAt(block, "/name"), invalid.is_string()
                                                       ? TextAt(invalid, "")
                                                       : json::serialize(block.at("input"))});
  }
  return whole;
}

void GoOnWithMessages(const json::value& response, json::array& messages) {
  messages.push_back({{"role", "assistant"}, {"content", response.at("content")}});
  json::array results;
  for (const json::value& block : ItemsAt(response, "/content")) {
    if (block.at("type") != "tool_use") continue;
    results.push_back(
        {{"type", "tool_result"}, {"tool_use_id", block.at("id")}, {"content", "ok"}});
  }
  if (!results.empty()) messages.push_back({{"role", "user"}, {"content", results}});
}

const Client kClients[] = {
    {kChatDialect,
     R"({"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}],
         "tools": [{"type": "function", "function": {"name": "f", "description": "Adds.", "parameters": {"type": "object"}}},
                   {"type": "function", "function": {"name": "g"}}]})",
     JoinChat, ReadChatResponse, GoOnWithChat, "messages"},
    {kResponsesDialect,
     R"({"instructions": "Be brief.", "input": [{"role": "user", "content": "hi"}],
         "tools": [{"type": "function", "name": "f", "description": "Adds.", "parameters": {"type": "object"}},
                   {"type": "function", "name": "g"}]})",
     JoinResponses, ReadResponsesResponse, GoOnWithResponses, "input"},
    {kMessagesDialect,
     R"({"system": "Be brief.", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 9,
         "tools": [{"name": "f", "description": "Adds.", "input_schema": {"type": "object"}},
                   {"name": "g"}]})",
     JoinMessages, ReadMessagesResponse, GoOnWithMessages, "messages"}};

// Messages has arguments as an object, so their spaces are lost.
WholeMessage WithPlainJson(WholeMessage message) {
  for (test::WholeCall& call : message.calls) {
    const json::value parsed = ParseJsonOrNull(call.arguments);
    if (parsed.is_object()) call.arguments = json::serialize(parsed);
  }
  return message;
}

json::value HowItEnded(const json::value& response) {
  json::array ends = {At(response, "/choices/0/finish_reason"), At(response, "/stop_reason"),
                      At(response, "/status")};
  for (const json::value& item : ItemsAt(response, "/output")) ends.push_back(item.at("status"));
  return ends;
}

std::string RandomAnswer(const CallForm& form, const ThoughtForm& thoughts, std::mt19937& random) {
  const std::string parts[] = {"So.",
                               "\n",
                               "<",
                               "{",
                               "\"",
                               form.Write({{{"f", R"({"a": ["\"}", 1.5]})"}}}),
                               form.Write({{{"g", "{}"}, {"f", "{'a'}"}}}),
                               form.Write({{{"unknown", "{}"}}})};
  std::string text;
  if (random() % 2 == 0) text = fmt::format("{}Hm.{}", thoughts.begin, thoughts.end);
  for (auto count = random() % 4; count > 0; --count) text += parts[random() % std::size(parts)];
  return text;
}

BOOST_AUTO_TEST_SUITE(same_answer)

BOOST_AUTO_TEST_CASE(StreamedPiecesJoinToTheWholeAnswerForEverySplit) {
  std::mt19937 random(1);
  size_t calls = 0;
  for (int round = 0; round < 100; ++round) {
    TextModel model = test::ByteModel(4096);
    model.style = {.call_form = CallForms()[round % CallForms().size()],
                   .thinking = Thinking::kOptional};
    if (const auto* own = model.style.call_form->Markup().thoughts) model.style.thought_form = own;
    std::string text = RandomAnswer(*model.style.call_form, *model.style.thought_form, random);
    const FinishReason finish = round % 3 == 0 ? FinishReason::kLength : FinishReason::kStop;
    if (finish == FinishReason::kLength) text.resize(random() % (text.size() + 1));
    BOOST_TEST_INFO_SCOPE(text);
    std::vector<std::vector<std::string>> splits(1);
    for (size_t cut = 0; cut <= text.size(); ++cut) {
      splits.front().push_back(text.substr(cut, 1));
      splits.push_back({text.substr(0, cut), text.substr(cut)});
    }
    std::vector<WholeMessage> answers;
    for (const Client& client : kClients) {
      json::value body = ParseJson(client.first_request);
      const json::value whole = test::Respond(client.dialect, body, model, {{text}, finish});
      answers.push_back(WithPlainJson(client.read(whole)));
      BOOST_TEST(answers.back() == answers.front());
      body.as_object()["stream"] = true;
      for (const std::vector<std::string>& pieces : splits) {
        const json::value joined =
            client.join(test::Respond(client.dialect, body, model, {pieces, finish}).as_array());
        BOOST_TEST(client.read(joined) == client.read(whole));
        BOOST_TEST(HowItEnded(joined) == HowItEnded(whole));
      }
    }
    calls += answers.front().calls.size();
  }
  BOOST_TEST(calls > 30);
}

// As coding agents do, it gets a system message after each turn.
std::vector<std::string> PromptsOfAConversation(const Client& client, const TextModel& model) {
  json::value body = ParseJson(client.first_request);
  json::array& conversation = body.at(client.conversation_key).as_array();
  std::vector<std::string> prompts;
  for (int turn = 0; turn < 4; ++turn) {
    conversation.push_back({{"role", "system"}, {"content", fmt::format("Reminder {}.", turn)}});
    prompts.push_back(test::PromptFor(client.dialect, body, model));
    const std::string text =
        turn == 1 ? "Done." : model.style.call_form->Write({{{"f", R"({"a": 1})"}}});
    client.go_on(test::Respond(client.dialect, body, model, {{text}}), conversation);
    if (turn == 1) conversation.push_back({{"role", "user"}, {"content", "Again."}});
  }
  return prompts;
}

BOOST_AUTO_TEST_CASE(AConversationGrowsAtItsEndAndAlikeInEveryApi) {
  const std::vector<TextModel> models = test::ModelsOfEveryKind();
  const std::regex id(R"x((call|toolu)_[0-9a-f]{16}|["<]\w{9}[">]|\[R \w{4})x");
  for (const TextModel& model : models) {
    BOOST_TEST_INFO_SCOPE("model " << &model - models.data());
    // With a flag for another form, its first call has an id that it refuses.
    const bool needs_short_ids = Contains(model.chat_template->Source(), "length != 9");
    if (needs_short_ids && model.style.call_form != &MistralListForm()) continue;
    // It writes the tools before the user's last message, which no server can help.
    const bool moves_tools = needs_short_ids && model.style.template_has_tools;
    std::vector<std::string> last_prompts;
    for (const Client& client : kClients) {
      const std::vector<std::string> prompts = PromptsOfAConversation(client, model);
      for (size_t turn = 0; turn + 1 < prompts.size(); ++turn) {
        if (moves_tools && turn == 1) continue;
        const size_t reminder = prompts[turn].find(fmt::format("Reminder {}.", turn));
        BOOST_TEST_REQUIRE(reminder != std::string::npos);
        BOOST_TEST(prompts[turn + 1].substr(0, reminder + 10) ==
                   prompts[turn].substr(0, reminder + 10));
      }
      last_prompts.push_back(std::regex_replace(prompts.back(), id, "ID"));
      BOOST_TEST(last_prompts.back() == last_prompts.front());
    }
  }
}

BOOST_AUTO_TEST_CASE(TaggedCallsHaveTheirTypesAndComeBackAsTheModelWroteThem) {
  const std::string arguments =
      R"({"a": "12", "b": 12, "c": " x\n</parameter>\ny\n", "d": [{"é": 1.5}, null], "e": true})";
  const std::string text =
      "Hm.\n</think>\n\nSo.\n\n" + Qwen3CoderForm().Write({{{"f", arguments}, {"g", "{}"}}});
  const WholeMessage expected = WithPlainJson({.calls = {{"f", arguments}, {"g", "{}"}}});
  TextModel model = test::ByteModel(4096);
  model.chat_template = ChatTemplate::Load(TEMPLATES, CHAT_TEMPLATES "/tagged-calls.jinja");
  for (const char* reasoning_parser : {"qwen3", ""}) {
    ServerConfig config;
    config.set_reasoning_parser(reasoning_parser);
    model.style = ReadChatStyle(config, model.chat_template);
    for (const Client& client : kClients) {
      json::value body = ParseJson(std::regex_replace(
          std::string(client.first_request), std::regex(R"(\{"type": "object"\})"),
          R"({"properties": {"a": {"type": "string"}, "b": {"type": "integer"}}})"));
      const std::string written = test::PromptFor(client.dialect, body, model) + text;
      const json::value response = test::Respond(client.dialect, body, model, {{text}});
      BOOST_TEST((WithPlainJson(client.read(response)).calls == expected.calls));
      client.go_on(response, body.at(client.conversation_key).as_array());
      BOOST_TEST(test::PromptFor(client.dialect, body, model).substr(0, written.size()) == written);
    }
  }
}

BOOST_AUTO_TEST_CASE(AThoughtATextAndACallComeBackAsTheModelWroteThem) {
  for (const auto& [file, text] :
       {std::pair{"channels.jinja",
                  "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary"
                  "<|message|>So.<|end|><|start|>assistant to=functions.f<|channel|>commentary json"
                  R"(<|message|>{"a": "b"})"},
        {"quoted-calls.jinja",
         "<|channel>thought\nHm.\n<channel|>So."
         R"(<|tool_call>call:f{a:<|"|>b<|"|>}<tool_call|>)"}}) {
    const TextModel model = test::ModelWithTemplate(file);
    for (const Client& client : kClients) {
      json::value body = ParseJson(client.first_request);
      body.as_object()["enable_thinking"] = true;
      const std::string written = test::PromptFor(client.dialect, body, model) + text;
      const json::value response = test::Respond(client.dialect, body, model, {{text}});
      BOOST_TEST(WithPlainJson(client.read(response)) ==
                 (WholeMessage{"Hm.", "So.", {{"f", R"({"a":"b"})"}}}));
      // The second turn must not make the template drop the first one's thought.
      for (int turn = 0; turn < 2; ++turn) {
        client.go_on(response, body.at(client.conversation_key).as_array());
        const std::string prompt = test::PromptFor(client.dialect, body, model);
        BOOST_TEST(prompt.substr(0, written.size()) == written);
      }
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
