#include "server/openai/completion_request.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/value.hpp>

#include "core/request_validation.h"
#include "server/openai/prompt.h"
#include "server/openai/unsupported_fields.h"

namespace outrider {
namespace {

constexpr int kDefaultCompletionTokens = 16;
// These bound the work that each token of an answer costs.
constexpr size_t kMaxStopStrings = 256;
constexpr size_t kMaxStopStringBytes = 4096;

void ReadSampling(const Field& body, Request& request) {
  SamplingSettings& sampling = request.sampling;
  sampling.temperature = body.FloatOr("temperature", sampling.temperature);
  sampling.top_p = body.FloatOr("top_p", sampling.top_p);
  sampling.min_p = body.FloatOr("min_p", sampling.min_p);
  sampling.repetition_penalty = body.FloatOr("repetition_penalty", sampling.repetition_penalty);
  sampling.frequency_penalty = body.FloatOr("frequency_penalty", sampling.frequency_penalty);
  sampling.presence_penalty = body.FloatOr("presence_penalty", sampling.presence_penalty);
  if (const auto top_k = body.Find("top_k")) sampling.top_k = std::max(top_k->Int(-1), 0);
  // To vLLM, -1 means no seed.
  if (const auto seed = body.Find("seed"); seed && seed->Json() != -1) {
    sampling.seed = seed->Bits();
    request.seeded = true;
  }
}

int ReadMaxTokens(Endpoint endpoint, const Field& body, int room) {
  int limit = endpoint == Endpoint::kChat ? room : kDefaultCompletionTokens;
  for (const std::string_view key : {"max_tokens", "max_completion_tokens"}) {
    if (const auto field = body.Find(key)) limit = field->Int(1);
  }
  return std::min(limit, room);
}

std::vector<TokenId> ReadStopTokens(const Field& body, const TextModel& model) {
  std::vector<TokenId> tokens;
  if (const auto field = body.Find("stop_token_ids")) tokens = ReadTokenIds(*field, model);
  if (!body.BoolOr("ignore_eos", false)) {
    tokens.insert(tokens.end(), model.end_tokens.begin(), model.end_tokens.end());
  }
  // The engine searches them at every token, so repeats must not pile up.
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

std::optional<int> ReadMaxDraftTokens(const Field& body) {
  const std::optional<Field> speculation = body.Find("speculation");
  if (!speculation) return std::nullopt;
  for (const auto& member : speculation->Object()) {
    if (member.key() != "max_draft_tokens") {
      speculation->Refuse(fmt::format("takes max_draft_tokens, not {}", std::string(member.key())));
    }
  }
  const std::optional<Field> limit = speculation->Find("max_draft_tokens");
  return limit ? std::optional(limit->Int(0)) : std::nullopt;
}

std::vector<std::string> ReadStopStrings(const Field& body) {
  const std::optional<Field> field = body.Find("stop");
  if (!field) return {};
  std::vector<std::string> stops;
  for (const Field& item : field->Json().is_array() ? field->Items() : std::vector{*field}) {
    stops.push_back(item.String());
    if (stops.back().empty() || stops.back().size() > kMaxStopStringBytes) {
      item.Refuse(fmt::format("must have from 1 to {} bytes", kMaxStopStringBytes));
    }
  }
  if (stops.size() > kMaxStopStrings) {
    field->Refuse(fmt::format("may have at most {} strings", kMaxStopStrings));
  }
  return stops;
}

ResponseOptions ReadResponseOptions(Endpoint endpoint, const Field& body) {
  ResponseOptions options{.endpoint = endpoint,
                          .stream = body.BoolOr("stream", false),
                          .return_token_ids = body.BoolOr("return_token_ids", false)};
  if (const auto stream_options = body.Find("stream_options")) {
    options.include_usage = stream_options->BoolOr("include_usage", false);
    options.continuous_usage = stream_options->BoolOr("continuous_usage_stats", false);
  }
  return options;
}

}  // namespace

CompletionRequest ReadCompletionRequest(Endpoint endpoint, const Field& body,
                                        const TextModel& model) {
  RefuseUnsupportedFields(body);
  const bool chat = endpoint == Endpoint::kChat;
  CompletionRequest result;
  result.response = ReadResponseOptions(endpoint, body);
  result.answer.stop_strings = ReadStopStrings(body);
  result.answer.decoding = {.skip_special_tokens = body.BoolOr("skip_special_tokens", true),
                            .continues_text = !chat};

  Request& request = result.request;
  ReadSampling(body, request);
  request.stop_tokens = ReadStopTokens(body, model);
  request.max_draft_tokens = ReadMaxDraftTokens(body);
  if (const auto salt = body.Find("cache_salt")) request.cache_salt = salt->String();
  request.prompt = chat ? ReadChatPrompt(body, model) : ReadCompletionPrompt(body, model);
  const int room = model.context - static_cast<int>(request.prompt.size());
  request.max_tokens = ReadMaxTokens(endpoint, body, room);
  ValidateRequest(request, model.vocabulary, model.context);
  return result;
}

}  // namespace outrider
