// Reads the requests of Anthropic's /v1/messages.
#include <fmt/core.h>

#include <boost/json/value.hpp>

#include "server/api/dialects/anthropic/messages_tools.h"
#include "server/api/dialects/anthropic/messages_writer.h"
#include "server/api/dialects/dialect.h"
#include "server/api/request/request_limits.h"
#include "server/api/request/unsupported_fields.h"

namespace outrider {
namespace {

// Claude Code begins its system text with a block that is meant for Anthropic's servers. It differs
// between conversations, and between requests too, so no prompt would ever be found in the cache.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header:";

void AddLine(std::string_view line, std::string& text) {
  if (!text.empty() && !line.empty()) text += '\n';
  text += line;
}

// A string is its own one block.
std::vector<Field> BlocksOf(const Field& holder, std::string_view key) {
  const std::optional<Field> content = holder.Find(key);
  if (content && content->Json().is_string()) return {*content};
  return holder.ItemsOf(key, kMaxMessages);
}

std::string TypeOfBlock(const Field& block) {
  return block.Json().is_string() ? "text" : block.Require("type").String();
}

std::string ReadDocument(const Field& block) {
  const Field source = block.Require("source");
  const Field type = source.Require("type");
  if (type.Json() != "text" && type.Json() != "content") RefuseAsNotText(type);
  std::string text = ReadContentOf(block, "title");
  AddLine(ReadContentOf(block, "context"), text);
  AddLine(ReadContent(source.Require(type.Json() == "text" ? "data" : "content")), text);
  return text;
}

class MessagesReader {
 public:
  explicit MessagesReader(const Field& body) : body_(body), tools_(body) {}

  Conversation Read(const TextModel& model) && {
    ReadSystem(BlocksOf(body_, "system"));
    const Field given = body_.Require("messages");
    if (given.Array().empty()) given.Refuse("must not be empty");
    for (const Field& message : given.Items(kMaxMessages)) ReadMessage(message);
    Conversation conversation = {std::move(messages_).Finish(given),
                                 std::move(tools_).Finish(model.defaults)};
    const boost::json::object& last = conversation.messages.back().as_object();
    conversation.continues = last.at("role") == "assistant" && !last.contains("tool_calls");
    return conversation;
  }

 private:
  void ReadMessage(const Field& message) {
    const Field role = message.Require("role");
    message.Require("content");
    const std::vector<Field> blocks = BlocksOf(message, "content");
    if (role.Json() == "user") return ReadUser(blocks);
    if (role.Json() == "system") return ReadSystem(blocks);
    if (role.Json() != "assistant") role.Refuse(R"(must be "user", "assistant" or "system")");
    for (const Field& block : blocks) ReadAssistants(block);
  }

  void ReadSystem(const std::vector<Field>& blocks) {
    std::string text;
    for (const Field& block : blocks) {
      const std::string line = ReadText(block);
      // Only its own line, if a proxy has joined the blocks.
      const size_t header = line.starts_with(kBillingHeader) ? line.find('\n') : 0;
      if (header != std::string::npos) AddLine(line.substr(header > 0 ? header + 1 : 0), text);
    }
    messages_.AddText("system", text);
  }

  void ReadUser(const std::vector<Field>& blocks) {
    std::string text;
    bool has_results = false;
    for (const Field& block : blocks) {
      if (TypeOfBlock(block) != "tool_result") {
        AddLine(ReadText(block), text);
        continue;
      }
      std::string result;
      for (const Field& part : BlocksOf(block, "content")) AddLine(ReadText(part), result);
      if (block.BoolOr("is_error", false)) result.insert(0, "Error: ");
      messages_.AddResult(block.Require("tool_use_id").String(), result);
      has_results = true;
    }
    if (!has_results || !text.empty()) messages_.AddText("user", text);
  }

  void ReadAssistants(const Field& block) {
    const std::string type = TypeOfBlock(block);
    if (type == "tool_use") {
      messages_.AddCall(block.Require("id").String(), ReadToolName(block),
                        ReadArguments(block.Find("input")));
    } else if (type == "thinking") {
      messages_.AddThought(ReadContentOf(block, "thinking"));
    } else if (type != "redacted_thinking") {
      messages_.AddText("assistant", ReadText(block));
    }
  }

  std::string ReadText(const Field& block) {
    const std::string type = TypeOfBlock(block);
    if (type == "tool_reference") return tools_.Reference(block);
    if (type == "tool_addition") return tools_.Addition(block);
    if (type == "tool_removal") return tools_.Removal(block);
    if (type == "document") return ReadDocument(block);
    if (type == "tool_use" || type == "tool_result") {
      block.Refuse(
          fmt::format("belongs in a message of the {}", type == "tool_use" ? "assistant" : "user"));
    }
    if (type != "search_result") return ReadTextPart(block);
    std::string text;
    for (const char* key : {"title", "source", "content"}) AddLine(ReadContentOf(block, key), text);
    return text;
  }

  Field body_;
  MessagesTools tools_;
  MessageList messages_;
};

DialectRequest ReadMessagesBody(const Field& body, const TextModel& model) {
  body.Require("max_tokens");
  RefuseMisnamed(body, "stop", "stop_sequences");
  RefuseMisnamed(body, "response_format", "output_config");
  Question question = {.conversation = MessagesReader(body).Read(model),
                       .format = body.Find("output_format"),
                       .stop = body.Find("stop_sequences"),
                       .max_tokens = body.FindLimit("max_tokens", 0)};
  if (const auto config = body.Find("output_config"); config && config->Find("format")) {
    question.format = config->Find("format");
  }
  return {MakeCompletionRequest(std::move(question), body, model), MakeMessagesWriter};
}

}  // namespace

constexpr Dialect kMessagesDialect = {"msg_", ReadMessagesBody, FormatMessagesError};

std::string CountMessagesTokens(const Field& body, const TextModel& model) {
  const Prompt prompt =
      ReadChatPrompt(MessagesReader(body).Read(model), body, model, PromptLength::kAny);
  return fmt::format(R"({{"input_tokens":{}}})", prompt.tokens.size());
}

}  // namespace outrider
