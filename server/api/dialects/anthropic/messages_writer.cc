#include "server/api/dialects/anthropic/messages_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "server/api/dialects/block_writer.h"
#include "server/api/request/request_limits.h"
#include "server/text/json.h"

namespace outrider {
namespace {

namespace json = boost::json;

// Clients drop a thought that has none. It is never checked.
constexpr std::string_view kSignature = "outrider";

const char* MessagesErrorType(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 500:
      return "api_error";
    case 503:
      return "overloaded_error";
    default:
      return "invalid_request_error";
  }
}

// As the model wrote it, which keeps its numbers exact. It must be an object.
std::string FormatInput(const std::string& arguments) {
  if (ParseJsonOrNull(arguments, {kMaxJsonDepth}).is_object()) return arguments;
  return json::serialize(json::object{{kInvalidArgumentsKey, arguments}});
}

// As it is when it opens, or else whole.
std::string FormatBlock(const AnswerBlock& block) {
  const bool opens = block.state == AnswerBlock::State::kOpen;
  switch (block.kind) {
    case MessageEvent::Kind::kReasoning:
      return json::serialize(json::object{
          {"type", "thinking"}, {"thinking", block.text}, {"signature", opens ? "" : kSignature}});
    case MessageEvent::Kind::kContent:
      return json::serialize(json::object{{"type", "text"}, {"text", block.text}});
    default:
      return WithMembers({{"type", "tool_use"}, {"id", block.call_id}, {"name", block.name}},
                         R"("input":)" + (opens ? "{}" : FormatInput(block.text)));
  }
}

class MessagesWriter final : public BlockWriter {
 public:
  using BlockWriter::BlockWriter;

  std::string KeepAlive() override {
    Start();
    Tell("ping");
    return TakeEvents();
  }

  std::string FailStream(const ApiError& error) override {
    Send("error", FormatMessagesError(error));
    return TakeEvents();
  }

 private:
  void GiveIds(AnswerBlock& block) override {
    if (block.kind == MessageEvent::Kind::kCall) block.call_id = facts.NewCallId("toolu_");
  }

  void OnPiece() override { Start(); }

  void OnOpen() override {
    constexpr std::string_view kType = "content_block_start";
    Send(kType, WithMembers({{"type", kType}, {"index", Blocks().size() - 1}},
                            R"("content_block":)" + FormatBlock(Blocks().back())));
  }

  void OnText(const std::string& text) override {
    switch (Blocks().back().kind) {
      case MessageEvent::Kind::kReasoning:
        return TellDelta("thinking_delta", "thinking", text);
      case MessageEvent::Kind::kContent:
        return TellDelta("text_delta", "text", text);
      default:
        return TellDelta("input_json_delta", "partial_json", text);
    }
  }

  void OnClose() override {
    if (Blocks().back().kind == MessageEvent::Kind::kReasoning) {
      TellDelta("signature_delta", "signature", kSignature);
    }
    Tell("content_block_stop", {{"index", Blocks().size() - 1}});
  }

  void OnEnd() override {
    Tell("message_delta", {{"delta", Stop()}, {"usage", Usage()}});
    Tell("message_stop");
  }

  std::string FormatWhole() override {
    json::object message = Message();
    for (const auto& [key, value] : Stop()) message[key] = value;
    std::vector<std::string> blocks;
    std::ranges::transform(Blocks(), std::back_inserter(blocks), FormatBlock);
    return WithMembers(message, fmt::format(R"("content":[{}])", fmt::join(blocks, ",")));
  }

  // As late as it can be, since only the first token tells how much of the prompt was cached.
  void Start() {
    if (std::exchange(started_, true)) return;
    json::object message = Message();
    message["content"].emplace_array();
    Tell("message_start", {{"message", std::move(message)}});
  }

  void Tell(std::string_view type, json::object event = {}) {
    event["type"] = type;
    Send(type, json::serialize(event));
  }

  void TellDelta(std::string_view type, std::string_view key, std::string_view text) {
    Tell("content_block_delta",
         {{"index", Blocks().size() - 1}, {"delta", {{"type", type}, {key, text}}}});
  }

  json::object Message() const {
    return {{"id", facts.id},         {"type", "message"},
            {"role", "assistant"},    {"model", facts.model_name},
            {"stop_reason", nullptr}, {"stop_sequence", nullptr},
            {"usage", Usage()}};
  }

  json::object Stop() const {
    const auto stop = [](std::string_view reason, json::value sequence = nullptr) {
      return json::object{{"stop_reason", reason}, {"stop_sequence", std::move(sequence)}};
    };
    if (ReachedLimit()) {
      const bool has_tokens_left = Counts().tokens > 0 && Counts().tokens < facts.max_tokens;
      return stop(has_tokens_left ? "model_context_window_exceeded" : "max_tokens");
    }
    const bool calls =
        std::ranges::count(Blocks(), MessageEvent::Kind::kCall, &AnswerBlock::kind) > 0;
    if (calls && Blocks().back().state == AnswerBlock::State::kWhole) return stop("tool_use");
    const std::optional<std::string>& sequence = StopString();
    return sequence ? stop("stop_sequence", json::string(*sequence)) : stop("end_turn");
  }

  // The three kinds of input add up to the prompt.
  json::object Usage() const {
    return {{"input_tokens", facts.PromptTokens() - Counts().cached_tokens},
            {"cache_read_input_tokens", Counts().cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"output_tokens", Counts().tokens},
            {"output_tokens_details", json::object{{"thinking_tokens", Counts().reasoning_tokens}}},
            {"speculation", FormatSpeculation(Counts())}};
  }

  bool started_ = false;
};

}  // namespace

std::unique_ptr<ResponseWriter> MakeMessagesWriter(ResponseFacts facts) {
  return std::make_unique<MessagesWriter>(std::move(facts));
}

std::string FormatMessagesError(const ApiError& error) {
  return json::serialize(json::object{
      {"type", "error"},
      {"error", {{"type", MessagesErrorType(error.Status())}, {"message", error.what()}}}});
}

}  // namespace outrider
