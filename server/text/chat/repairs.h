// Ways to say the same chat more plainly, for a template that refuses it or leaves part of it out.
//
// Each message must be an object, with a string as its `role` and its `content`. Any `tool_calls`
// is an array that is not empty, and the results that follow it are in the same order.
#pragma once

#include <boost/json/array.hpp>

namespace outrider {

// The assistant's messages with nothing in them go, but for the chat's last.
boost::json::array WithoutEmptyAnswers(boost::json::array messages);
// A user's or a system message's `name` goes before its text.
boost::json::array WithNamesAsText(boost::json::array messages);
// A system or developer message after the start ends the user's or the tool's message before it,
// or else becomes the user's. So the chat up to there stays as it was, and no new turn begins, at
// which a template would drop the thoughts so far.
boost::json::array WithLaterSystemAsText(boost::json::array messages);
// The same only for those that follow a result, so that the first such one moves no other.
boost::json::array WithSystemAfterResultAsText(boost::json::array messages);
// The system and developer messages at the start become one.
boost::json::array WithOneSystemMessage(boost::json::array messages);
// Text beside calls gets a turn of its own, before them. So does the thought, unless it must stay.
boost::json::array WithTextApartFromCalls(boost::json::array messages, bool thought_stays);
// Since the assistant's last message with no calls, text beside calls ends their `thinking`, after
// `separator`. In a turn of its own it would end the work, and the template would drop the
// thoughts.
boost::json::array WithTextInThinking(boost::json::array messages, std::string_view separator);
// Each call gets a turn of its own, with its result after it.
boost::json::array WithOneCallInATurn(boost::json::array messages);
// A system message begins the user's next one.
boost::json::array WithSystemAsUser(boost::json::array messages);
// The user speaks first, and one speaker's messages in a row become one.
boost::json::array WithAlternatingTurns(boost::json::array messages);

// For Chat::tools. A parameter's `default` beside `enum` or `oneOf` becomes a string.
boost::json::array WithDefaultsAsText(boost::json::array tools);

// Adds a paragraph to a message's content.
void AppendText(boost::json::value& message, std::string_view text,
                std::string_view separator = "\n\n");

}  // namespace outrider
