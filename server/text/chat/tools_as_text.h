#pragma once

#include <boost/json/array.hpp>

#include "server/text/calls/call_form.h"

namespace outrider {

// One of Chat::tools, on one line.
std::string DescribeTool(const boost::json::value& tool);

// For a tool that comes in the middle of a chat, by that description or by its name.
std::string AnnounceTool(const std::string& description);

// Each call becomes part of its message's text, as the model wrote it.
boost::json::array WithCallsAsText(boost::json::array messages, const CallForm& form);

// For a chat template that knows nothing of tools: the same chat in plain messages. The system
// message offers the tools, calls are the assistant's text, and results are the user's.
// Each message must have a string as its `role` and its `content`.
boost::json::array WithToolsAsText(const boost::json::array& messages,
                                   const boost::json::array& tools, const CallForm& form);

}  // namespace outrider
