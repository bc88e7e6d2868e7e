#include "server/api/request/sampling_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <charconv>
#include <set>

#include "server/api/request/prompt.h"
#include "server/api/request/request_limits.h"

namespace outrider {
namespace {

SamplingSettings ReadSettings(const Field& body, SamplingSettings sampling) {
  sampling.temperature = body.FloatOr("temperature", sampling.temperature);
  sampling.top_p = body.FloatOr("top_p", sampling.top_p);
  sampling.min_p = body.FloatOr("min_p", sampling.min_p);
  sampling.top_k = std::max(body.FindLimit("top_k", -1).value_or(sampling.top_k), 0);
  sampling.repetition_penalty = body.FloatOr("repetition_penalty", sampling.repetition_penalty);
  sampling.frequency_penalty = body.FloatOr("frequency_penalty", sampling.frequency_penalty);
  sampling.presence_penalty = body.FloatOr("presence_penalty", sampling.presence_penalty);
  // OpenAI takes it, and it leaves only the likeliest token.
  if (sampling.top_p == 0) {
    sampling.top_p = 1;
    sampling.top_k = 1;
  }
  return sampling;
}

std::vector<TokenBias> ReadLogitBias(const Field& field, int vocabulary) {
  if (field.Object().size() > kMaxTokenBiases) {
    field.Refuse(fmt::format("may have at most {} tokens", kMaxTokenBiases));
  }
  std::vector<TokenBias> biases;
  for (const auto& member : field.Object()) {
    const std::string_view key = member.key();
    TokenId token = -1;
    const char* end = std::from_chars(key.data(), key.data() + key.size(), token).ptr;
    if (end != key.data() + key.size() || token < 0 || token >= vocabulary) {
      field.Refuse(
          fmt::format("has the key `{}`, which is no token id from 0 to {}", key, vocabulary - 1));
    }
    // vLLM clamps too, and its clients count on that.
    biases.push_back({token, std::clamp(field.FloatOr(key, 0), -100.0F, 100.0F)});
  }
  std::ranges::sort(biases, {}, &TokenBias::token);
  return biases;
}

std::vector<TokenId> ReadStopTokens(const Field& body, const TextModel& model, bool has_grammar) {
  // The engine searches them at every token, so repeats must not pile up.
  std::set<TokenId> tokens;
  if (const auto field = body.Find("stop_token_ids")) {
    for (const TokenId token : ReadTokenIds(*field, model)) {
      if (tokens.insert(token); tokens.size() > kMaxStopTokenIds) {
        field->Refuse(fmt::format("may have at most {} tokens", kMaxStopTokenIds));
      }
    }
  }
  // Nothing can follow the end of a grammar.
  if (!body.BoolOr("ignore_eos", false) || has_grammar) {
    tokens.insert(model.end_tokens.begin(), model.end_tokens.end());
  }
  return {tokens.begin(), tokens.end()};
}

std::map<std::string, std::string> ReadPluginOptions(const Field& field) {
  const boost::json::object& members = field.Object();
  if (members.size() > kMaxPluginOptions ||
      boost::json::serialize(members).size() > kMaxPluginOptionBytes) {
    field.Refuse(fmt::format("may have at most {} members, in {} bytes", kMaxPluginOptions,
                             kMaxPluginOptionBytes));
  }
  std::map<std::string, std::string> options;
  for (const auto& member : members) {
    if (const std::optional<Field> value = field.Find(member.key())) {
      options.emplace(member.key(), member.value().is_string()
                                        ? value->String()
                                        : boost::json::serialize(member.value()));
    }
  }
  return options;
}

std::optional<int> ReadMaxDraftTokens(const Field& speculation) {
  for (const auto& member : speculation.Object()) {
    if (member.key() != "max_draft_tokens" && member.key() != "fixed") {
      speculation.Refuse(
          fmt::format("takes max_draft_tokens and fixed, not {}", std::string(member.key())));
    }
  }
  return speculation.FindInt("max_draft_tokens", 0);
}

}  // namespace

void ReadSamplingFields(const Field& body, const TextModel& model, bool has_grammar,
                        Request& request) {
  request.sampling = ReadSettings(body, model.defaults.sampling);
  // To vLLM, -1 means no seed.
  if (const auto seed = body.Find("seed"); seed && seed->Json() != -1) {
    request.sampling.seed = seed->Bits();
    request.seeded = true;
  }
  if (const auto bias = body.Find("logit_bias")) {
    request.logit_bias = ReadLogitBias(*bias, model.vocabulary);
  }
  std::vector<TokenBias> biases;
  std::ranges::set_union(request.logit_bias, model.defaults.logit_bias, std::back_inserter(biases),
                         {}, &TokenBias::token, &TokenBias::token);
  request.logit_bias = std::move(biases);
  if (const auto options = body.Find("vllm_xargs"))
    request.plugin_options = ReadPluginOptions(*options);
  request.stop_tokens = ReadStopTokens(body, model, has_grammar);
  if (const auto speculation = body.Find("speculation")) {
    request.max_draft_tokens = ReadMaxDraftTokens(*speculation);
    request.fixed_drafts = speculation->BoolOr("fixed", false);
    if (request.fixed_drafts && !model.defaults.takes_fixed_drafts) {
      speculation->Require("fixed").Refuse("is forbidden by this server's --forbid-fixed-drafts");
    }
  }
  request.priority = body.FindInt("priority", std::numeric_limits<int32_t>::min()).value_or(0);
  if (request.priority != 0 && !model.defaults.takes_priority) {
    body.Require("priority")
        .Refuse("must be 0, unless the server has --scheduling-policy priority");
  }
}

}  // namespace outrider
