#include "server/text/chat/repairs.h"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <ranges>

namespace outrider {
namespace {

namespace json = boost::json;

bool HasRole(const json::value& message, std::string_view role) {
  return message.at("role").as_string() == role;
}

bool SetsRules(const json::value& message) {
  return HasRole(message, "system") || HasRole(message, "developer");
}

bool HasCalls(const json::value& message) { return message.as_object().contains("tool_calls"); }

const json::string& TextOf(const json::value& message) { return message.at("content").as_string(); }

json::value Silent(std::string_view role) { return json::object{{"role", role}, {"content", ""}}; }

}  // namespace

void AppendText(json::value& message, std::string_view text, std::string_view separator) {
  json::string& content = message.at("content").as_string();
  if (!content.empty() && !text.empty()) content += separator;
  content += text;
}

json::array WithoutEmptyAnswers(json::array messages) {
  json::array out;
  for (json::value& message : messages) {
    const bool is_empty = HasRole(message, "assistant") && TextOf(message).empty() &&
                          !HasCalls(message) && !message.as_object().contains("reasoning_content");
    if (!is_empty || &message == &messages.back()) out.push_back(std::move(message));
  }
  return out;
}

json::array WithNamesAsText(json::array messages) {
  for (json::value& message : messages) {
    json::object& members = message.as_object();
    if (!members.contains("name") || HasRole(message, "assistant") || HasRole(message, "tool")) {
      continue;
    }
    members["content"].as_string().insert(0, ": ").insert(0, members["name"].as_string());
    members.erase("name");
  }
  return messages;
}

json::array WithLaterSystemAsText(json::array messages) {
  json::array out;
  for (json::value& message : messages) {
    if (SetsRules(message) && !out.empty() && !SetsRules(out.back())) {
      if (HasRole(out.back(), "user") || HasRole(out.back(), "tool")) {
        AppendText(out.back(), TextOf(message));
        continue;
      }
      message.at("role") = "user";
    }
    out.push_back(std::move(message));
  }
  return out;
}

json::array WithSystemAfterResultAsText(json::array messages) {
  json::array out;
  for (json::value& message : messages) {
    if (SetsRules(message) && !out.empty() && HasRole(out.back(), "tool")) {
      AppendText(out.back(), TextOf(message));
    } else {
      out.push_back(std::move(message));
    }
  }
  return out;
}

json::array WithOneSystemMessage(json::array messages) {
  auto* const end = std::ranges::find_if_not(messages, SetsRules);
  if (end == messages.begin()) return messages;
  json::value system = Silent("system");
  std::for_each(messages.begin(), end,
                [&](const json::value& message) { AppendText(system, TextOf(message)); });
  messages.front() = std::move(system);
  messages.erase(messages.begin() + 1, end);
  return messages;
}

json::array WithTextApartFromCalls(json::array messages, bool thought_stays) {
  json::array out;
  for (json::value& message : messages) {
    if (!HasCalls(message) || TextOf(message).empty()) {
      out.push_back(std::move(message));
      continue;
    }
    json::value calls = Silent("assistant");
    for (const std::string_view key : {"tool_calls", "reasoning", "reasoning_content"}) {
      json::value* member = message.as_object().if_contains(key);
      if (member == nullptr || (key != "tool_calls" && !thought_stays)) continue;
      calls.as_object()[key] = std::move(*member);
      message.as_object().erase(key);
    }
    out.push_back(std::move(message));
    out.push_back(std::move(calls));
  }
  return out;
}

json::array WithTextInThinking(json::array messages, std::string_view separator) {
  for (json::value& message : std::views::reverse(messages)) {
    if (!HasRole(message, "assistant")) continue;
    if (!HasCalls(message)) break;
    if (TextOf(message).empty()) continue;
    json::value& thinking = message.as_object()["thinking"];
    json::string& text = thinking.is_string() ? thinking.get_string() : thinking.emplace_string();
    text.append(text.empty() ? "" : separator).append(TextOf(message));
    message.at("content") = "";
  }
  return messages;
}

json::array WithOneCallInATurn(json::array messages) {
  json::array out;
  for (auto next = messages.begin(); next != messages.end();) {
    json::value turn = std::move(*next++);
    if (!HasCalls(turn)) {
      out.push_back(std::move(turn));
      continue;
    }
    json::array calls = std::move(turn.at("tool_calls").as_array());
    for (json::value& call : calls) {
      turn.as_object()["tool_calls"].emplace_array().push_back(std::move(call));
      out.push_back(std::exchange(turn, Silent("assistant")));
      if (next != messages.end() && HasRole(*next, "tool")) out.push_back(std::move(*next++));
    }
  }
  return out;
}

json::array WithSystemAsUser(json::array messages) {
  json::array out;
  bool after_system = false;
  for (json::value& message : messages) {
    const bool is_system = SetsRules(message);
    if (is_system) message.at("role") = "user";
    if (after_system && HasRole(message, "user")) {
      AppendText(out.back(), TextOf(message));
    } else {
      out.push_back(std::move(message));
    }
    after_system = is_system;
  }
  return out;
}

json::array WithAlternatingTurns(json::array messages) {
  json::array out;
  const auto* const first = std::ranges::find_if_not(messages, SetsRules);
  for (json::value& message : messages) {
    if (&message == first && HasRole(message, "assistant")) out.push_back(Silent("user"));
    if (!out.empty() && out.back().at("role") == message.at("role") && !HasRole(message, "tool") &&
        !HasCalls(message) && !HasCalls(out.back())) {
      AppendText(out.back(), TextOf(message));
    } else {
      out.push_back(std::move(message));
    }
  }
  return out;
}

json::array WithDefaultsAsText(json::array tools) {
  for (json::value& tool : tools) {
    boost::system::error_code absent;
    json::value* properties = tool.find_pointer("/function/parameters/properties", absent);
    if (properties == nullptr || !properties->is_object()) continue;
    for (auto& property : properties->get_object()) {
      json::object* schema = property.value().if_object();
      if (schema == nullptr || !(schema->contains("enum") || schema->contains("oneOf"))) continue;
      json::value* value = schema->if_contains("default");
      if (value != nullptr && !value->is_string()) *value = json::serialize(*value);
    }
  }
  return tools;
}

}  // namespace outrider
