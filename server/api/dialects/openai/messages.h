#pragma once

#include <boost/json/array.hpp>

#include "server/api/request/field.h"

namespace outrider {

// A chat's `messages` in any spelling of OpenAI's or vLLM's, as Chat::messages. Members that it
// does not know reach the template as they are. Throws an ApiError that names the field.
boost::json::array ReadMessages(const Field& field);

}  // namespace outrider
