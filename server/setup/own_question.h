#pragma once

#include <spdlog/spdlog.h>

#include <boost/json/object.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "outrider/error.h"
#include "server/text/text_model.h"

namespace outrider {

// The prompt for a chat of one question that the server asks at start. Nothing if the model has no
// template, or that refuses the chat.
inline std::optional<std::string> RenderOwnQuestion(const TextModel& text,
                                                    std::string_view question) {
  if (!text.chat_template) return std::nullopt;
  boost::json::object chat = {{"add_generation_prompt", true}};
  chat["messages"].emplace_array().emplace_back(
      boost::json::object{{"role", "user"}, {"content", question}});
  try {
    return text.chat_template->Render(chat);
  } catch (const Error& error) {
    spdlog::debug("A question at start does without the chat template: {}", error.what());
    return std::nullopt;
  }
}

}  // namespace outrider
