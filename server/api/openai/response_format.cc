#include "server/api/openai/response_format.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <utility>

#include "core/engine/random_seed.h"
#include "server/api/openai/logprobs_format.h"

namespace outrider {
namespace {

namespace json = boost::json;

bool IsChat(const ResponseFormat& format) { return format.options.endpoint == Endpoint::kChat; }

json::array TokenArray(const std::vector<TokenId>& tokens) {
  return json::array(tokens.begin(), tokens.end());
}

LogprobsFormat Listing(const ResponseFormat& format, int top) {
  return {format.model.tokenizer, top, format.options.tokens_as_ids,
          format.options.skip_special_tokens};
}

std::string Echo(const ResponseFormat& format, const ChoiceCursor& cursor) {
  if (!format.options.echo || cursor.begun) return "";
  const Prompt& prompt = format.prompts[cursor.prompt];
  return prompt.echo ? *prompt.echo
                     : format.model.tokenizer.Decode(prompt.tokens, /*skip_special_tokens=*/false);
}

json::value Logprobs(const ResponseFormat& format, const AnswerPiece& piece, std::string_view echo,
                     ChoiceCursor& cursor) {
  if (!format.options.logprobs) return nullptr;
  const LogprobsFormat listing = Listing(format, *format.options.logprobs);
  if (IsChat(format)) return listing.ForChat(piece.logprobs);
  json::object logprobs = LogprobsFormat::ForCompletion();
  if (format.options.echo && !cursor.begun) {
    const Prompt& prompt = format.prompts[cursor.prompt];
    listing.AddPrompt(prompt.tokens, echo, prompt.logprobs, cursor.text_offset, logprobs);
  }
  listing.AddAnswer(piece.logprobs, cursor.text_offset, logprobs);
  return logprobs;
}

// The stop string or stop token that ended the answer; null for one of the model's own.
json::value StopReason(const ResponseFormat& format, const AnswerPiece& piece) {
  if (piece.stop_string) return json::string(*piece.stop_string);
  if (piece.finish != FinishReason::kStop) return nullptr;
  const std::vector<TokenId>& own = format.model.end_tokens;
  if (std::ranges::find(own, piece.tokens.back()) != own.end()) return nullptr;
  return piece.tokens.back();
}

json::object Message(const ResponseFormat& format, const AnswerPiece& piece,
                     const std::string& echo, ChoiceCursor& cursor) {
  const ResponseOptions& options = format.options;
  json::object message;
  if (!cursor.begun) {
    message["role"] = "assistant";
    cursor.parser.emplace(options.message);
  }
  const MessagePiece parts = cursor.parser->Push(piece.text, piece.finish.has_value());
  json::value& content = message["content"] = echo + parts.content;
  if (content == "" && !(parts.calls.empty() && parts.reasoning.empty())) content = nullptr;
  if (options.include_reasoning && !parts.reasoning.empty()) {
    message["reasoning"] = parts.reasoning;
    message["reasoning_content"] = parts.reasoning;
  }
  json::array calls;
  for (const ToolCall& call : parts.calls) {
    json::object entry = {{"id", fmt::format("call_{:016x}", RandomSeed())},
                          {"type", "function"},
                          {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
    if (options.stream) entry["index"] = cursor.calls;
    ++cursor.calls;
    calls.emplace_back(std::move(entry));
  }
  if (calls.empty()) return message;
  if (options.as_functions) {
    message["function_call"] = calls.front().at("function");
  } else {
    message["tool_calls"] = std::move(calls);
  }
  return message;
}

const char* FinishName(const ResponseFormat& format, FinishReason reason,
                       const ChoiceCursor& cursor) {
  if (reason == FinishReason::kLength) return "length";
  if (cursor.calls == 0 || format.options.names_function) return "stop";
  return format.options.as_functions ? "function_call" : "tool_calls";
}

void DescribePrompt(const ResponseFormat& format, const ChoiceCursor& cursor, json::object& place) {
  if (format.options.return_token_ids) {
    place["prompt_token_ids"] = TokenArray(format.prompts[cursor.prompt].tokens);
  }
  if (const std::optional<int> top = format.options.prompt_logprobs) {
    place["prompt_logprobs"] =
        Listing(format, *top).ForPrompt(format.prompts[cursor.prompt].logprobs);
  }
}

const char* ErrorType(int status) {
  switch (status) {
    case 401:
      return "AuthenticationError";
    case 403:
      return "PermissionDeniedError";
    case 404:
      return "NotFoundError";
    case 500:
      return "InternalServerError";
    case 503:
      return "ServiceUnavailableError";
    default:
      return "BadRequestError";
  }
}

}  // namespace

void ResponseFormat::AddPiece(const AnswerPiece& piece, ChoiceCursor& cursor,
                              json::object& response) const {
  const std::string echo = Echo(*this, cursor);
  json::object choice{{"index", cursor.index}};
  if (IsChat(*this)) {
    choice[options.stream ? "delta" : "message"] = Message(*this, piece, echo, cursor);
  } else {
    choice["text"] = echo + piece.text;
  }
  choice["logprobs"] = Logprobs(*this, piece, echo, cursor);
  choice["finish_reason"] = nullptr;
  if (piece.finish) {
    choice["finish_reason"] = FinishName(*this, *piece.finish, cursor);
    choice["stop_reason"] = StopReason(*this, piece);
  }
  if (options.return_token_ids) choice["token_ids"] = TokenArray(piece.tokens);
  // Where vLLM has them. A chat's choices share the place, unless they are streamed.
  if (!std::exchange(cursor.begun, true) &&
      (!IsChat(*this) || options.stream || cursor.index == 0)) {
    DescribePrompt(*this, cursor, IsChat(*this) ? response : choice);
  }
  response["choices"].as_array().emplace_back(std::move(choice));
}

json::object ResponseFormat::Envelope() const {
  const char* chat_object = options.stream ? "chat.completion.chunk" : "chat.completion";
  return {{"id", id},
          {"object", IsChat(*this) ? chat_object : "text_completion"},
          {"created", created},
          {"model", model_name},
          {"choices", json::array()}};
}

json::object FormatUsage(int64_t prompt_tokens, const AnswerCounts& counts) {
  return {{"prompt_tokens", prompt_tokens},
          {"completion_tokens", counts.tokens},
          {"total_tokens", prompt_tokens + counts.tokens},
          {"prompt_tokens_details", json::object{{"cached_tokens", counts.cached_tokens}}},
          {"completion_tokens_details",
           {{"reasoning_tokens", counts.reasoning_tokens},
            {"accepted_prediction_tokens", counts.accepted_predictions},
            {"rejected_prediction_tokens", counts.rejected_predictions}}},
          {"speculation",
           {{"steps", counts.speculation.steps},
            {"drafted_tokens", counts.speculation.drafted_tokens},
            {"accepted_tokens", counts.speculation.accepted_tokens}}}};
}

int64_t ResponseFormat::PromptTokens() const {
  int64_t tokens = 0;
  for (const Prompt& prompt : prompts) tokens += std::ssize(prompt.tokens);
  return tokens;
}

std::string FormatError(const ApiError& error) {
  json::object details{{"message", error.what()},
                       {"type", ErrorType(error.Status())},
                       {"param", nullptr},
                       {"code", error.Status()}};
  if (!error.Param().empty()) details["param"] = error.Param();
  return json::serialize(json::object{{"error", std::move(details)}});
}

std::string FormatModelList(const std::vector<std::string>& names, const std::string& root,
                            int context, int64_t created) {
  json::array models;
  for (const std::string& name : names) {
    models.emplace_back(json::object{{"id", name},
                                     {"object", "model"},
                                     {"created", created},
                                     {"owned_by", "outrider"},
                                     {"root", root},
                                     {"max_model_len", context}});
  }
  return json::serialize(json::object{{"object", "list"}, {"data", std::move(models)}});
}

}  // namespace outrider
