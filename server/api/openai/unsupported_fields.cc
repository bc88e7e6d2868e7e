#include "server/api/openai/unsupported_fields.h"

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
    {"chat_template"},
    {"ec_transfer_params", "{}"},
    {"function_call", R"("none", "auto")"},
    {"functions", "[]"},
    {"guided_grammar"},
    {"kv_transfer_params", "{}"},
    {"length_penalty", "1"},
    {"logits_processors", "[]"},
    {"logprob_token_ids"},
    {"mm_processor_kwargs", "{}"},
    {"modalities", R"(["text"])"},
    {"priority", "0"},
    {"prompt_embeds"},
    {"reasoning_effort"},
    {"repetition_detection"},
    {"return_prompt_text", "false"},
    {"stream_interval", "1"},
    {"structural_tag"},
    {"suffix", R"("")"},
    {"thinking_token_budget"},
    {"use_beam_search", "false"},
    {"verbosity", R"("medium")"},
    {"vllm_xargs", "{}"},
    {"watermarking", "false"},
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
