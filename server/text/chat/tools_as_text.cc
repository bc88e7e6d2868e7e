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

std::string Offer(const json::array& tools, const CallForm& form) {
  std::string text = "You can call these functions:\n";
  for (const json::value& tool : tools) text += DescribeTool(tool) + "\n";
  return text + "\nTo call one, answer in this form, and its result will follow:\n" +
         form.Write({{{"NAME", std::string(form.Markup().sample_arguments)}}});
}

void WriteCalls(json::value& message, const CallForm& form) {
  if (!message.as_object().contains("tool_calls")) return;
  std::vector<NamedArguments> calls;
  for (const json::value& call : message.at("tool_calls").as_array()) {
    const json::value& function = call.at("function");
    calls.push_back(
        {std::string(function.at("name").as_string()), Spaced(function.at("arguments"))});
  }
  message.as_object().erase("tool_calls");
  const bool on_new_line = message.at("content").as_string().ends_with('\n');
  AppendText(message, form.Write(calls), on_new_line ? "" : "\n");
}

}  // namespace

std::string DescribeTool(const json::value& tool) { return Spaced(tool.at("function")); }

std::string AnnounceTool(const std::string& description) {
  return "You can now call this function: " + description;
}

json::array WithCallsAsText(json::array messages, const CallForm& form) {
  for (json::value& message : messages) WriteCalls(message, form);
  return messages;
}

json::array WithToolsAsText(const json::array& messages, const json::array& tools,
                            const CallForm& form) {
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
