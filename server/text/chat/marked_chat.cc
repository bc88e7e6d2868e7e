#include "server/text/chat/marked_chat.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <charconv>

namespace outrider {
namespace {

namespace json = boost::json;

constexpr std::string_view kPartMark = "OUTRIDER0PART";

// A template may pass over a title or an id, or show only those.
json::value& TextOfDocument(json::value& document) {
  json::object* members = document.if_object();
  if (members == nullptr || members->empty()) return document;
  if (json::value* text = members->if_contains("text")) return *text;
  const auto size = [](const auto& member) { return json::serialize(member.value()).size(); };
  return std::ranges::max_element(*members, {}, size)->value();
}

}  // namespace

MarkedChat::MarkedChat(Chat chat) : chat_(std::move(chat)) {
  for (size_t i = 0; i < chat_.messages.size(); ++i) MarkMessage(chat_.messages[i].as_object(), i);
  for (size_t i = 0; i < chat_.tools.size(); ++i) {
    chat_.tools[i].at("function").as_object()["description"] = Mark(fmt::format("tools[{}]", i));
  }
  json::value* documents = chat_.variables.if_contains("documents");
  for (size_t i = 0; documents && documents->is_array() && i < documents->get_array().size(); ++i) {
    TextOfDocument(documents->at(i)) = Mark(fmt::format("documents[{}]", i));
  }
}

std::string MarkedChat::Mark(std::string part) {
  parts_.push_back(std::move(part));
  return fmt::format("{}{}X", kPartMark, parts_.size() - 1);
}

void MarkedChat::MarkMessage(json::object& message, size_t index) {
  const std::string role(message["role"].as_string());
  const auto mark = [&](std::string_view member) {
    return Mark(fmt::format("messages[{}].{}, with the role `{}`,", index, member, role));
  };
  if (message["content"] != "") message["content"] = mark("content");
  if (message.contains("name") && role != "assistant" && role != "tool") {
    message["name"] = mark("name");
  }
  if (!message.contains("tool_calls")) return;
  for (json::value& call : message["tool_calls"].as_array()) {
    call.at("function").at("arguments") = json::object{{"mark", mark("tool_calls")}};
  }
}

std::optional<std::string> MarkedChat::FindMissing(std::string_view prompt) const {
  std::vector<bool> found(parts_.size());
  for (size_t at = 0; (at = prompt.find(kPartMark, at)) != std::string_view::npos;) {
    at += kPartMark.size();
    size_t part = found.size();
    std::from_chars(prompt.data() + at, prompt.data() + prompt.size(), part);
    if (part < found.size()) found[part] = true;
  }
  const auto missing = std::find(found.begin(), found.end(), false);
  if (missing == found.end()) return std::nullopt;
  return parts_[missing - found.begin()];
}

}  // namespace outrider
