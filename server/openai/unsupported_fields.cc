#include "server/openai/unsupported_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parse.hpp>

namespace outrider {
namespace {

namespace json = boost::json;

struct UnsupportedField {
  std::string_view name;
  // The values, besides null, that ask for nothing: the items of a JSON array.
  std::string_view neutral;
};

constexpr UnsupportedField kUnsupportedFields[] = {
    {"allowed_token_ids"},
    {"audio"},
    {"bad_words", "[]"},
    {"best_of", "1"},
    {"chat_template"},
    {"continue_final_message", "false"},
    {"documents", "[]"},
    {"echo", "false"},
    {"function_call", R"("none", "auto")"},
    {"functions", "[]"},
    {"guided_choice"},
    {"guided_grammar"},
    {"guided_json"},
    {"guided_regex"},
    {"include_stop_str_in_output", "false"},
    {"length_penalty", "1"},
    {"logit_bias", "{}"},
    {"logits_processors", "[]"},
    {"logprobs", "false"},
    {"min_tokens", "0"},
    {"modalities", R"(["text"])"},
    {"n", "1"},
    {"prediction"},
    {"priority", "0"},
    {"prompt_embeds"},
    {"prompt_logprobs"},
    {"reasoning_effort"},
    {"request_id"},
    {"response_format", R"({"type": "text"})"},
    {"return_tokens_as_token_ids", "false"},
    {"spaces_between_special_tokens", "true"},
    {"structured_outputs"},
    {"suffix", R"("")"},
    {"tool_choice", R"("none", "auto")"},
    {"tools", "[]"},
    {"top_logprobs", "0"},
    {"truncate_prompt_tokens"},
    {"use_beam_search", "false"},
    {"vllm_xargs", "{}"},
    {"web_search_options"},
};

// Boost.JSON tells 1 from 1.0.
bool Equal(const json::value& left, const json::value& right) {
  if (!left.is_number() || !right.is_number()) return left == right;
  return left.to_number<double>() == right.to_number<double>();
}

bool IsNeutral(const json::value& value, const UnsupportedField& field) {
  const json::value neutral = json::parse(fmt::format("[{}]", field.neutral));
  return std::ranges::any_of(neutral.get_array(),
                             [&](const json::value& item) { return Equal(item, value); });
}

}  // namespace

void RefuseUnsupportedFields(const Field& body) {
  for (const UnsupportedField& unsupported : kUnsupportedFields) {
    const std::optional<Field> field = body.Find(unsupported.name);
    if (!field || IsNeutral(field->Json(), unsupported)) continue;
    if (unsupported.neutral.empty()) field->Refuse("is not supported");
    field->Refuse(fmt::format("is not supported, except as {}", unsupported.neutral));
  }
}

}  // namespace outrider
