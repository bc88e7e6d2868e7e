#include "server/text/chat/chat.h"

#include <boost/json/parse.hpp>
#include <boost/test/unit_test.hpp>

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

BOOST_AUTO_TEST_SUITE(fit_chat)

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
