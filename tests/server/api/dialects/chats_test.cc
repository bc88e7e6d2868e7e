// Under every kind of template, all of a chat reaches the prompt, and any answer can be sent back.
#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <boost/test/unit_test.hpp>
#include <random>

#include "tests/server/api/dialects/exchange.h"
#include "tests/server/api/dialects/models_of_every_kind.h"

namespace outrider {
namespace {

namespace json = boost::json;

// Makes chats in all of OpenAI's and vLLM's spellings, with a word of its own for each text.
class ChatMaker {
 public:
  explicit ChatMaker(int seed) : random_(seed) {}

  json::object Body(bool odd_roles) {
    json::array messages;
    for (int count = 1 + Below(6); count > 0; --count) messages.push_back(Message(odd_roles));
    json::object body = {{"messages", messages}};
    if (Below(2) == 0) return body;
    const json::value function = {{"name", "f"}, {"description", Word()}};
    if (Below(4) == 0) {
      body["functions"].emplace_array().push_back(function);
    } else {
      body["tools"].emplace_array().push_back({{"type", "function"}, {"function", function}});
    }
    return body;
  }

  const std::vector<std::string>& Words() const { return words_; }

 private:
  int Below(int count) { return static_cast<int>(random_() % count); }
  std::string Word() { return words_.emplace_back(fmt::format("word{}x", words_.size())); }

  json::value Content() {
    if (Below(3) > 0) return Below(6) == 0 ? json::value() : json::value(Word());
    const char* type = std::array{"text", "refusal", "thinking"}[Below(3)];
    return json::array{json::object{{"type", type}, {type, Word()}},
                       json::object{{"type", "input_text"}, {"text", Word()}}};
  }

  json::object Function() {
    const char* form = std::array{R"({{"a": "{}"}})", R"({{"a": "{})", R"(["{}"])"}[Below(3)];
    return {{"name", "f"}, {"arguments", fmt::format(fmt::runtime(form), Word())}};
  }

  json::object Message(bool odd_roles) {
    constexpr std::array kRoles = {"user",      "user", "assistant", "assistant", "system",
                                   "developer", "tool", "function",  "critic"};
    const std::string role = kRoles[Below(kRoles.size() - (odd_roles ? 0 : 1))];
    json::object message = {{"role", role}, {"content", Content()}};
    if (role == "tool") message["tool_call_id"] = fmt::format("call_{}", Below(3));
    if (role == "user" && Below(5) == 0) message["name"] = Word();
    if (role != "assistant") return message;
    if (Below(5) == 0) message["refusal"] = Word();
    if (Below(8) == 0) message["function_call"] = Function();
    json::array& calls = message["tool_calls"].emplace_array();
    for (int count = Below(4); count > 0; --count) {
      json::object call = {{"id", fmt::format("call_{}", count)}};
      if (Below(6) == 0) {
        call["custom"] = {{"name", "f"}, {"input", Word()}};
      } else {
        call["function"] = Function();
      }
      calls.push_back(call);
    }
    return message;
  }

  std::mt19937 random_;
  std::vector<std::string> words_;
};

BOOST_AUTO_TEST_SUITE(chats)

BOOST_AUTO_TEST_CASE(EveryTextReachesThePromptUnlessItsRoleIsRefused) {
  const std::vector<TextModel> models = test::ModelsOfEveryKind();
  int refused = 0;
  for (int seed = 0; seed < 3000; ++seed) {
    ChatMaker maker(seed);
    const json::value body = maker.Body(/*odd_roles=*/seed % 4 == 0);
    const size_t model = seed % models.size();
    BOOST_TEST_INFO_SCOPE("model " << model << ": " << body);
    try {
      const std::string prompt = test::PromptFor(kChatDialect, body, models[model]);
      for (const std::string& word : maker.Words()) {
        BOOST_TEST(prompt.find(word) != std::string::npos, word << " is not in " << prompt);
      }
    } catch (const ApiError& error) {
      BOOST_TEST(error.Status() == 400);
      BOOST_TEST((Contains(json::serialize(body), "critic") || maker.Words().empty()),
                 error.what());
      ++refused;
    }
  }
  BOOST_TEST(refused > 20);
}

BOOST_AUTO_TEST_CASE(EveryAnswerCanBeSentBack) {
  const std::vector<TextModel> models = test::ModelsOfEveryKind();
  const std::vector<std::string> parts = {
      "<think>",
      "</think>",
      "<tool_call>",
      "</tool_call>",
      "\n",
      "; ",
      "{",
      "\"",
      "é",
      "text",
      R"({"name": "f", "parameters": {"a": 1e999, "b": "\ud83d"}})",
      R"({"name": "f", "parameters": {}}; {"name": "f", "parameters": {"a": 25000000000000000001}})",
      R"(<tool_call>{"name": "f", "arguments": {"a": []}}</tool_call>)",
      R"(<tool_call>{"name": "f", "arguments": {"a": )" + std::string(200, '[') +
          std::string(200, ']') + "}}"};
  std::mt19937 random(1);
  int turns_with_several_calls = 0;
  for (size_t round = 0; round < 1500; ++round) {
    const TextModel& model = models[round % models.size()];
    json::value body = ParseJson(R"({"messages": [{"role": "user", "content": "hi"}],
        "tools": [{"type": "function", "function": {"name": "f"}}]})");
    json::array& messages = body.at("messages").as_array();
    for (int turn = 0; turn < 2; ++turn) {
      std::string text;
      for (auto count = random() % 5; count > 0; --count) text += parts[random() % parts.size()];
      json::object answer = test::Respond(kChatDialect, body, model, {{text}})
                                .at_pointer("/choices/0/message")
                                .as_object();
      messages.push_back(answer);
      const json::array calls =
          answer.emplace("tool_calls", json::array()).first->value().as_array();
      turns_with_several_calls += calls.size() > 1 ? 1 : 0;
      for (const json::value& call : calls) {
        messages.push_back({{"role", "tool"}, {"tool_call_id", call.at("id")}, {"content", "ok"}});
      }
      if (calls.empty()) messages.push_back({{"role", "user"}, {"content", "ok"}});
      BOOST_TEST_INFO_SCOPE(body);
      BOOST_TEST_REQUIRE(test::PromptFor(kChatDialect, body, model).find("ok") !=
                         std::string::npos);
    }
  }
  BOOST_TEST(turns_with_several_calls > 50);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
