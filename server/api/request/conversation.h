// The one form of a conversation that every API's request becomes.
#pragma once

#include <boost/json/array.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "server/api/request/field.h"
#include "server/api/request/tool_use.h"

namespace outrider {

struct Conversation {
  // As Chat::messages.
  boost::json::array messages;
  // Settled.
  ToolUse tools;
  // Whether the answer goes on with the last message, unless `continue_final_message` says.
  bool continues = false;
  // The request's field that has the messages.
  std::string field = "messages";
};

// Makes messages from an API's items or blocks. The assistant's thought, text and calls in a row
// become one message, as the model wrote them.
class MessageList {
 public:
  // An empty text makes a message only for the user.
  void AddText(std::string_view role, std::string_view text);
  void AddThought(std::string_view text);
  void AddCall(std::string_view id, std::string_view name, boost::json::value arguments);
  void AddResult(std::string_view id, std::string_view text);

  // Whether all so far are the system's or the developer's.
  bool IsAtStart() const { return at_start_; }
  // Throws an ApiError that names `field` if there is none.
  boost::json::array Finish(const Field& field) &&;

 private:
  boost::json::object& Begin(std::string_view role);
  boost::json::object& AssistantsTurn();

  boost::json::array messages_;
  bool at_start_ = true;
};

// These throw an ApiError that names the field.

// A string, or an array of text parts.
std::string ReadContent(const Field& content, std::string_view between_parts = "\n");
// The same for one of its members, which may be absent.
std::string ReadContentOf(const Field& holder, std::string_view key);
// One part of such an array.
std::string ReadTextPart(const Field& part);
// For a part or a block of this `type`, such as an image.
[[noreturn]] void RefuseAsNotText(const Field& type);

// A call's arguments, as an object or as its text. Templates want an object. Text that is none,
// such as that of a call that was cut off, stays in every later request, so it is wrapped in one.
boost::json::value ReadArguments(const std::optional<Field>& field);
inline constexpr std::string_view kInvalidArgumentsKey = "invalid_arguments";

// Most templates write no ids, so a model can match results with calls only by their order.
void SortResults(boost::json::array& messages);

}  // namespace outrider
