#include "server/api/dialects/openai/completion_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <utility>

#include "server/api/dialects/openai/logprobs_format.h"
#include "server/api/http/server_sent_event.h"

namespace outrider {
namespace {

namespace json = boost::json;

constexpr std::string_view kDone = "data: [DONE]\n\n";

// Where one choice stands in its response.
struct ChoiceCursor {
  int index = 0;
  int prompt = 0;
  std::optional<MessageParser> parser;
  int calls = 0;
  bool in_call = false;
  bool begun = false;
  int64_t text_offset = 0;
};

bool IsChat(const ResponseFacts& facts) { return facts.options.endpoint == Endpoint::kChat; }

json::array TokenArray(const std::vector<TokenId>& tokens) {
  return json::array(tokens.begin(), tokens.end());
}

json::array SourceArray(const std::vector<TokenSource>& sources) {
  json::array names;
  for (const TokenSource& source : sources) {
    names.push_back(source.drafter.empty() ? json::value() : json::value(source.drafter));
  }
  return names;
}

LogprobsFormat Listing(const ResponseFacts& facts, int top) {
  return {facts.model.tokenizer, top, facts.options.tokens_as_ids,
          facts.options.skip_special_tokens};
}

std::string Echo(const ResponseFacts& facts, const ChoiceCursor& cursor) {
  if (!facts.options.echo || cursor.begun) return "";
  const Prompt& prompt = facts.prompts[cursor.prompt];
  return prompt.echo ? *prompt.echo
                     : facts.model.tokenizer.Decode(prompt.tokens, /*skip_special_tokens=*/false);
}

json::value Logprobs(const ResponseFacts& facts, const AnswerPiece& piece, std::string_view echo,
                     ChoiceCursor& cursor) {
  if (!facts.options.logprobs) return nullptr;
  const LogprobsFormat listing = Listing(facts, *facts.options.logprobs);
  if (IsChat(facts)) return listing.ForChat(piece.logprobs);
  json::object logprobs = LogprobsFormat::ForCompletion();
  if (facts.options.echo && !cursor.begun) {
    const Prompt& prompt = facts.prompts[cursor.prompt];
    listing.AddPrompt(prompt.tokens, echo, prompt.logprobs, cursor.text_offset, logprobs);
  }
  listing.AddAnswer(piece.logprobs, cursor.text_offset, logprobs);
  return logprobs;
}

// The stop string or stop token that ended the answer; null for one of the model's own.
json::value StopReason(const ResponseFacts& facts, const AnswerPiece& piece) {
  if (piece.stop_string) return json::string(*piece.stop_string);
  if (piece.finish != FinishReason::kStop) return nullptr;
  const std::vector<TokenId>& own = facts.model.end_tokens;
  if (std::ranges::find(own, piece.tokens.back()) != own.end()) return nullptr;
  return piece.tokens.back();
}

// A call that began in an earlier event goes on with only its index and its next arguments.
void AddToCalls(const ResponseFacts& facts, const MessageEvent& event, ChoiceCursor& cursor,
                json::array& calls) {
  cursor.in_call = event.kind != MessageEvent::Kind::kCallEnd;
  if (!cursor.in_call) return;
  if (event.kind == MessageEvent::Kind::kCall) {
    ++cursor.calls;
    calls.emplace_back(json::object{{"id", facts.NewCallId("call_")},
                                    {"type", "function"},
                                    {"function", {{"name", event.text}, {"arguments", ""}}}});
  } else {
    if (calls.empty()) calls.emplace_back(json::object{{"function", json::object()}});
    calls.back().at("function").as_object()["arguments"] = event.text;
  }
  if (facts.options.stream) calls.back().as_object()["index"] = cursor.calls - 1;
}

json::object Message(const ResponseFacts& facts, const AnswerPiece& piece, std::string content,
                     ChoiceCursor& cursor) {
  const ResponseOptions& options = facts.options;
  json::object message;
  if (!cursor.begun) message["role"] = "assistant";
  if (!cursor.parser) cursor.parser.emplace(options.message);
  std::string reasoning;
  json::array calls;
  for (const MessageEvent& event : cursor.parser->Push(piece.text, piece.End())) {
    if (event.kind == MessageEvent::Kind::kReasoning) {
      reasoning += event.text;
    } else if (event.kind == MessageEvent::Kind::kContent) {
      content += event.text;
    } else {
      AddToCalls(facts, event, cursor, calls);
    }
  }
  message["content"] = content;
  if (content.empty() && !(calls.empty() && reasoning.empty())) message["content"] = nullptr;
  if (options.include_reasoning && !reasoning.empty()) {
    message["reasoning"] = reasoning;
    message["reasoning_content"] = reasoning;
  }
  if (calls.empty()) return message;
  if (options.as_functions) {
    message["function_call"] = calls.front().at("function");
  } else {
    message["tool_calls"] = std::move(calls);
  }
  return message;
}

// Whether a choice's `delta` or `text` tells the client nothing.
bool IsEmpty(const json::value& said) {
  if (const json::object* delta = said.if_object()) {
    return std::ranges::all_of(*delta, [](const auto& member) { return IsEmpty(member.value()); });
  }
  return said.is_null() || said == "";
}

const char* FinishName(const ResponseFacts& facts, FinishReason reason,
                       const ChoiceCursor& cursor) {
  if (reason == FinishReason::kLength) return "length";
  if (cursor.calls == 0 || cursor.in_call || facts.options.names_function) return "stop";
  return facts.options.as_functions ? "function_call" : "tool_calls";
}

void DescribePrompt(const ResponseFacts& facts, const ChoiceCursor& cursor, json::object& place) {
  if (facts.options.return_token_ids) {
    place["prompt_token_ids"] = TokenArray(facts.prompts[cursor.prompt].tokens);
  }
  if (const std::optional<int> top = facts.options.prompt_logprobs) {
    place["prompt_logprobs"] =
        Listing(facts, *top).ForPrompt(facts.prompts[cursor.prompt].logprobs);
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

void AddPiece(const ResponseFacts& facts, const AnswerPiece& piece, ChoiceCursor& cursor,
              json::object& response) {
  const ResponseOptions& options = facts.options;
  const std::string echo = Echo(facts, cursor);
  json::object choice{{"index", cursor.index}};
  if (IsChat(facts)) {
    choice[options.stream ? "delta" : "message"] = Message(facts, piece, echo, cursor);
  } else {
    choice["text"] = echo + piece.text;
  }
  choice["logprobs"] = Logprobs(facts, piece, echo, cursor);
  choice["finish_reason"] = nullptr;
  if (piece.finish) {
    choice["finish_reason"] = FinishName(facts, *piece.finish, cursor);
    choice["stop_reason"] = StopReason(facts, piece);
  }
  if (options.return_token_ids) choice["token_ids"] = TokenArray(piece.tokens);
  if (options.return_token_sources) choice["token_sources"] = SourceArray(piece.sources);
  // Where vLLM has them. A chat's choices share the place, unless they are streamed.
  if (!std::exchange(cursor.begun, true) &&
      (!IsChat(facts) || options.stream || cursor.index == 0)) {
    DescribePrompt(facts, cursor, IsChat(facts) ? response : choice);
  }
  response["choices"].as_array().emplace_back(std::move(choice));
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
          {"speculation", FormatSpeculation(counts)}};
}

class CompletionWriter final : public ResponseWriter {
 public:
  explicit CompletionWriter(ResponseFacts given) : ResponseWriter(std::move(given)) {
    for (int index = 0; index < facts.n * std::ssize(facts.prompts); ++index) {
      cursors_.push_back({index, index / facts.n});
    }
  }

  std::string Stream(int choice, const AnswerPiece& piece, const AnswerCounts& counts) override {
    if (piece.sources.empty()) return Event(cursors_[choice], piece, counts);
    // Only so can a client tell which of the text was drafted.
    std::string events;
    for (const AnswerPiece& token : piece.ByToken())
      events += Event(cursors_[choice], token, counts);
    return events;
  }

  std::string KeepAlive() override { return std::string(kKeepAliveComment); }

  std::string EndStream(const AnswerCounts& total) override {
    if (!facts.options.include_usage) return std::string(kDone);
    return ServerSentEvent(json::serialize(WithUsage(total))).append(kDone);
  }

  std::string FailStream(const ApiError& error) override {
    return ServerSentEvent(FormatCompletionError(error)).append(kDone);
  }

  // A choice at a time, since JSON takes ten times the memory as a tree.
  std::string Whole(std::vector<AnswerPiece> answers, const AnswerCounts& total) override {
    json::object response = WithUsage(total);
    std::string text = R"({"choices":[)";
    for (ChoiceCursor& cursor : cursors_) {
      AddPiece(facts, std::exchange(answers[cursor.index], {}), cursor, response);
      json::array& added = response["choices"].as_array();
      text += json::serialize(added.front());
      text += &cursor == &cursors_.back() ? "]," : ",";
      added.clear();
    }
    response.erase("choices");
    text.append(json::serialize(response), 1);
    return text;
  }

 private:
  std::string Event(ChoiceCursor& cursor, const AnswerPiece& piece, const AnswerCounts& counts) {
    const ResponseOptions& options = facts.options;
    const bool tells_of_tokens = !cursor.begun || piece.finish || options.logprobs ||
                                 options.return_token_ids || options.return_token_sources ||
                                 options.continuous_usage;
    json::object event = Envelope();
    AddPiece(facts, piece, cursor, event);
    if (!tells_of_tokens && IsEmpty(event["choices"].at(0).at(IsChat(facts) ? "delta" : "text"))) {
      return "";
    }
    if (options.continuous_usage) {
      event["usage"] = FormatUsage(std::ssize(facts.prompts[cursor.prompt].tokens), counts);
    }
    return ServerSentEvent(json::serialize(event));
  }

  json::object Envelope() const {
    const char* chat_object = facts.options.stream ? "chat.completion.chunk" : "chat.completion";
    return {{"id", facts.id},
            {"object", IsChat(facts) ? chat_object : "text_completion"},
            {"created", facts.created},
            {"model", facts.model_name},
            {"choices", json::array()}};
  }

  json::object WithUsage(const AnswerCounts& total) const {
    json::object response = Envelope();
    response["usage"] = FormatUsage(facts.PromptTokens(), total);
    return response;
  }

  std::vector<ChoiceCursor> cursors_;
};

}  // namespace

std::unique_ptr<ResponseWriter> MakeCompletionWriter(ResponseFacts facts) {
  return std::make_unique<CompletionWriter>(std::move(facts));
}

std::string FormatCompletionError(const ApiError& error) {
  json::object details{{"message", error.what()},
                       {"type", ErrorType(error.Status())},
                       {"param", nullptr},
                       {"code", error.Status()}};
  if (!error.Param().empty()) details["param"] = error.Param();
  return json::serialize(json::object{{"error", std::move(details)}});
}

}  // namespace outrider
