#include "server/api/request/unsupported_fields.h"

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
  // The field that does its work here.
  std::string_view instead;
};

// What would change an answer at OpenAI, or under vLLM, SGLang or llama.cpp.
constexpr UnsupportedField kUnsupportedFields[] = {
    {"allowed_token_ids"},
    {"audio"},
    {"bad_words", "[]"},
    {"chat_template"},
    {"custom_logit_processor"},
    {"dry_multiplier", "0"},
    {"dynatemp_range", "0"},
    {"ec_transfer_params", "{}"},
    {"guided_whitespace_pattern"},
    {"kv_transfer_params", "{}"},
    {"length_penalty", "1"},
    {"logits_processors", "[]"},
    {"logprob_token_ids", "[]"},
    {"lora", "[]"},
    {"lora_path"},
    {"mirostat", "0"},
    {"mm_processor_kwargs", "{}"},
    {"modalities", R"(["text"])"},
    {"moderation"},
    {"n_predict", "-1", "max_tokens"},
    {"n_probs", "0", "logprobs"},
    {"no_stop_trim", "false", "include_stop_str_in_output"},
    {"prompt_embeds"},
    {"repeat_penalty", "1", "repetition_penalty"},
    {"repetition_detection"},
    {"return_prompt_text", "false"},
    {"return_token_offsets", "false"},
    {"return_weight_versions", "false"},
    {"stop_regex", "[]"},
    {"stream_interval", "1"},
    {"structural_tag"},
    {"suffix", R"("")"},
    {"thinking_token_budget", "-1"},
    {"top_n_sigma", "-1, 0"},
    {"typical_p", "1"},
    {"use_beam_search", "false"},
    {"verbosity", R"("medium")"},
    {"watermarking", "false"},
    {"web_search_options"},
    {"xtc_probability", "0"},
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
    if (!unsupported.instead.empty()) {
      field->Refuse(fmt::format("is not supported: use {}", unsupported.instead));
    }
    if (unsupported.neutral.empty()) field->Refuse("is not supported");
    field->Refuse(fmt::format("is not supported, except as {}", unsupported.neutral));
  }
}

void RefuseMisnamed(const Field& holder, std::string_view name, std::string_view own) {
  const std::optional<Field> field = holder.Find(name);
  if (field && !holder.Find(own)) field->Refuse(fmt::format("is another API's: use {}", own));
}

}  // namespace outrider
