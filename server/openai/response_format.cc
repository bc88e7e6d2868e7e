#include "server/openai/response_format.h"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

namespace outrider {
namespace {

namespace json = boost::json;

bool IsChat(const ResponseFormat& format) { return format.options.endpoint == Endpoint::kChat; }

json::array TokenArray(const std::vector<TokenId>& tokens) {
  return json::array(tokens.begin(), tokens.end());
}

json::object Envelope(const ResponseFormat& format) {
  const char* chat_object = format.options.stream ? "chat.completion.chunk" : "chat.completion";
  return {{"id", format.id},
          {"object", IsChat(format) ? chat_object : "text_completion"},
          {"created", format.created},
          {"model", format.model},
          {"choices", json::array()}};
}

json::object Usage(const ResponseFormat& format, const AnswerCounts& counts) {
  return {{"prompt_tokens", format.prompt.size()},
          {"completion_tokens", counts.tokens},
          {"total_tokens", std::ssize(format.prompt) + counts.tokens},
          {"speculation",
           {{"steps", counts.speculation.steps},
            {"drafted_tokens", counts.speculation.drafted_tokens},
            {"accepted_tokens", counts.speculation.accepted_tokens}}}};
}

json::object Choice(const ResponseFormat& format, const AnswerPiece& piece, bool first) {
  json::object choice{{"index", 0}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
  if (IsChat(format)) {
    json::object& message = choice[format.options.stream ? "delta" : "message"].emplace_object();
    if (first) message["role"] = "assistant";
    message["content"] = piece.text;
  } else {
    choice["text"] = piece.text;
  }
  if (piece.finish) {
    choice["finish_reason"] = piece.finish == FinishReason::kStop ? "stop" : "length";
  }
  if (format.options.return_token_ids) choice["token_ids"] = TokenArray(piece.tokens);
  return choice;
}

json::object WithChoice(const ResponseFormat& format, const AnswerPiece& piece, bool first) {
  json::object response = Envelope(format);
  json::object choice = Choice(format, piece, first);
  if (first && format.options.return_token_ids) {
    // Where vLLM has them.
    (IsChat(format) ? response : choice)["prompt_token_ids"] = TokenArray(format.prompt);
  }
  response["choices"].get_array().emplace_back(std::move(choice));
  return response;
}

const char* ErrorType(int status) {
  switch (status) {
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

std::string ResponseFormat::Whole(const AnswerPiece& answer, const AnswerCounts& counts) const {
  json::object response = WithChoice(*this, answer, /*first=*/true);
  response["usage"] = Usage(*this, counts);
  return json::serialize(response);
}

std::string ResponseFormat::Event(const AnswerPiece& piece, const AnswerCounts& counts,
                                  bool first) const {
  json::object event = WithChoice(*this, piece, first);
  if (options.continuous_usage) event["usage"] = Usage(*this, counts);
  return json::serialize(event);
}

std::string ResponseFormat::UsageEvent(const AnswerCounts& counts) const {
  json::object event = Envelope(*this);
  event["usage"] = Usage(*this, counts);
  return json::serialize(event);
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
