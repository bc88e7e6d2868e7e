#include "server/text/chat/tools_as_text.h"

#include <boost/json/value.hpp>

#include "server/text/chat/repairs.h"
#include "server/text/chat_template/chat_template.h"

namespace outrider {
namespace {

namespace json = boost::json;

// A template's tojson spaces JSON as models are used to seeing it.
std::string Spaced(const json::value& value) {
  static const ChatTemplate writer("{{ value | tojson }}");
  json::object variables;
  variables["value"] = value;
  return writer.Render(variables);
}

std::string Call(const std::string& name, const std::string& arguments, CallForm form) {
  std::string object =
      R"({"name": )" + name + ", \"" + std::string(ArgumentsKey(form)) + "\": " + arguments + "}";
  if (form == CallForm::kLlama) return object;
  return std::string(kCallBegin) + "\n" + object + "\n" + std::string(kCallEnd);
}

std::string Offer(const json::array& tools, CallForm form) {
  std::string text = "You can call these functions:\n";
  for (const json::value& tool : tools) text += Spaced(tool.at("function")) + "\n";
  return text + "\nTo call one, answer in this form, and its result will follow:\n" +
         Call("NAME", "ARGUMENTS", form);
}

void WriteCalls(json::value& message, CallForm form) {
  if (!message.as_object().contains("tool_calls")) return;
  const json::array calls = message.at("tool_calls").as_array();
  message.as_object().erase("tool_calls");
  for (const json::value& call : calls) {
    const json::value& function = call.at("function");
    AppendText(message, Call(Spaced(function.at("name")), Spaced(function.at("arguments")), form),
               form == CallForm::kLlama && &call != calls.begin() ? "; " : "\n");
  }
}

}  // namespace

json::array WithCallsAsText(json::array messages, CallForm form) {
  for (json::value& message : messages) WriteCalls(message, form);
  return messages;
}

json::array WithToolsAsText(const json::array& messages, const json::array& tools, CallForm form) {
  json::array plain;
  bool after_result = false;
  for (const json::value& given : messages) {
    const bool is_result = given.at("role") == "tool";
    if (!is_result) {
      WriteCalls(plain.emplace_back(given), form);
    } else {
      if (!after_result) plain.emplace_back(json::object{{"role", "user"}, {"content", ""}});
      const std::string result(given.at("content").as_string());
      AppendText(plain.back(), "<tool_response>\n" + result + "\n</tool_response>", "\n");
    }
    after_result = is_result;
  }
  if (tools.empty()) return plain;
  if (plain.front().at("role") != "system") {
    plain.insert(plain.begin(), json::object{{"role", "system"}, {"content", ""}});
  }
  AppendText(plain.front(), Offer(tools, form));
  return plain;
}

}  // namespace outrider
