#include "server/text/chat/chat.h"

#include <boost/json/parse.hpp>
#include <boost/test/unit_test.hpp>
#include <map>

#include "outrider/config.pb.h"

namespace outrider {
namespace {

// Under a template that lists the tools, says `how_to_call`, and writes only messages' contents.
std::string PromptAfterACall(std::string_view how_to_call, const char* tool_call_parser = "") {
  const ChatTemplate chat_template(
      "{% if tools %}{{ tools | map(attribute='function.description') | join }}" +
      std::string(how_to_call) +
      "{% endif %}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}");
  ServerConfig config;
  config.set_tool_call_parser(tool_call_parser);
  const boost::json::value request = boost::json::parse(R"({
    "tools": [{"function": {"name": "f", "description": "Adds. "}}],
    "messages": [
      {"role": "user", "content": "Go."},
      {"role": "assistant", "content": "Wait.",
       "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]},
      {"role": "tool", "content": "2"}]})");
  const Chat chat = {request.at("messages").as_array(), request.at("tools").as_array()};
  return chat_template.Render(FitChat(chat, chat_template, ReadChatStyle(config, chat_template)));
}

// Each letter is a role, with itself as the text: `c` is a call, and `e` an empty answer. The
// template writes `each` for every message `m`, which follows one with the role `before`.
std::string PromptOfRoles(const std::string& each, std::string_view roles, const ChatStyle& style) {
  const ChatTemplate chat_template(
      "{% for m in messages %}"
      "{% set before = '' if loop.first else messages[loop.index0 - 1].role %}" +
      each +
      "[{{ m.content }}{{ m.tool_calls[0].function.arguments | tojson if m.tool_calls }}]{% endfor "
      "%}");
  const std::map<char, const char*> names = {{'s', "system"},    {'u', "user"},
                                             {'t', "tool"},      {'a', "assistant"},
                                             {'c', "assistant"}, {'e', "assistant"}};
  Chat chat;
  for (const char role : roles) {
    boost::json::object message = {
        {"role", names.at(role)},
        {"content", std::string(role == 'c' || role == 'e' ? 0 : 1, role)}};
    if (role == 'c') {
      message["tool_calls"] =
          boost::json::parse(R"([{"function": {"name": "f", "arguments": {}}}])");
    }
    chat.messages.push_back(message);
  }
  return chat_template.Render(FitChat(chat, chat_template, style));
}

std::string RefusalIf(const std::string& condition) {
  return "{{ raise_exception('No.') if " + condition + " }}";
}

BOOST_AUTO_TEST_SUITE(fit_chat)

BOOST_AUTO_TEST_CASE(ASystemMessageAfterAResultMovesNoEarlierOne) {
  const std::string rule = RefusalIf("m.role == 'system' and before == 'tool'");
  BOOST_TEST(PromptOfRoles(rule, "uscts", {.template_has_tools = true}) == "[u][s][{}][t\n\ns]");
}

BOOST_AUTO_TEST_CASE(ALaterSystemMessageOpensNoTurnOfTheUser) {
  const std::string rule = RefusalIf("m.role == before");
  BOOST_TEST(PromptOfRoles(rule, "uusau", {}) == "[u\n\nu][s][a][u]");
  BOOST_TEST(PromptOfRoles(rule, "sauu", {}) == "[s][][a][u\n\nu]");
}

BOOST_AUTO_TEST_CASE(AnEmptyAnswerGoesOnlyIfItIsRefused) {
  const ChatStyle style = {.template_has_tools = true};
  BOOST_TEST(PromptOfRoles(RefusalIf("not m.content and not m.tool_calls"), "ucteu", style) ==
             "[u][{}][t][u]");
  BOOST_TEST(PromptOfRoles(RefusalIf("m.role == 'user' and before in ['user', 'tool']"), "uucteu",
                           style) == "[u\n\nu][{}][t][][u]");
}

BOOST_AUTO_TEST_CASE(ToolsAsTextStayAtTheStartThoughTheTemplateMovesItsSystemMessage) {
  const ChatTemplate chat_template(
      "{% for m in messages if m.role != 'system' %}"
      "{{ messages[0].content if loop.last and messages[0].role == 'system' }}[{{ m.content }}]{% "
      "endfor %}");
  const ChatStyle style = ReadChatStyle(ServerConfig(), chat_template);
  Chat chat = {
      boost::json::parse(R"([{"role": "system", "content": "S"}, {"role": "user", "content": "U"},
      {"role": "assistant", "content": "A"}, {"role": "user", "content": "V"}])")
          .as_array()};
  BOOST_TEST(chat_template.Render(FitChat(chat, chat_template, style)) == "[U][A]S[V]");
  chat.tools.push_back(boost::json::parse(R"({"function": {"name": "f"}})"));
  BOOST_TEST(
      chat_template.Render(FitChat(chat, chat_template, style)).starts_with("[S\n\nYou can call"));
}

BOOST_AUTO_TEST_CASE(ATemplateThatDropsCallsStillOffersTheTools) {
  const std::string how = R"(<tool_call>{"name": N, "arguments": A}</tool_call>)";
  BOOST_TEST(PromptAfterACall(how) == "Adds. " + how + R"([user]Go.[assistant]Wait.
<tool_call>
{"name": "f", "arguments": {"a": 1}}
</tool_call>[tool]2)");
  BOOST_TEST(PromptAfterACall("", "llama3_json") == R"(Adds. [user]Go.[assistant]Wait.
{"name": "f", "parameters": {"a": 1}}[tool]2)");
}

BOOST_AUTO_TEST_CASE(AnOfferInAFormWithNoParserIsReplaced) {
  const std::string prompt = PromptAfterACall("<tool_call>NAME(ARGUMENTS)");
  BOOST_TEST(prompt.starts_with("[system]You can call these functions:"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
