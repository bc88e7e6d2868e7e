#pragma once

#include <boost/json/array.hpp>
#include <string>
#include <string_view>

#include "server/api/openai/field.h"

namespace outrider {

// Both throw an ApiError that names the field.

// A string, or an array of text parts.
std::string ReadContent(const Field& content, std::string_view between_parts = "\n");

// A chat's `messages` in any spelling of OpenAI's or vLLM's, as Chat::messages. Members that it
// does not know reach the template as they are.
boost::json::array ReadMessages(const Field& field);

}  // namespace outrider
