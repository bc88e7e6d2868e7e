#pragma once

#include <boost/json/object.hpp>

#include "server/text/chat_style.h"
#include "server/text/chat_template/chat_template.h"

namespace outrider {

// A conversation as templates expect it, whichever API it came by.
struct Chat {
  // At least one, of the form that repairs.h describes. A call's `arguments` is an object, and any
  // `name` or `reasoning_content` is a string that is not empty.
  boost::json::array messages;
  // Each is an object with a `function` object.
  boost::json::array tools;
  // The template's other variables.
  boost::json::object variables;
};

// The template's variables for a chat, such that all of it reaches the prompt. A chat that the
// template writes whole is left as it is. Throws Error, fit to show to the client, naming a part
// that no repair brings through.
boost::json::object FitChat(Chat chat, const ChatTemplate& chat_template, const ChatStyle& style);

}  // namespace outrider
