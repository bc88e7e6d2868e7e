#include "server/api/openai/tokenizer_routes.h"

#include <fmt/format.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "server/api/openai/prompt.h"
#include "server/api/openai/request_limits.h"
#include "server/api/openai/request_sizes.h"
#include "server/api/openai/tool_fields.h"
#include "server/api/openai/unsupported_fields.h"

namespace outrider {

namespace json = boost::json;

std::string Tokenize(const Field& body, const TextModel& model) {
  RefuseUnsupportedFields(body);
  const ToolUse tools = ReadToolUse(body, model.defaults);
  const bool spell = body.BoolOr("return_token_strs", false);
  const std::vector<TokenId> tokens =
      body.Find("messages") ? ReadChatPrompt(body, tools.offered, model, PromptLength::kAny).tokens
                            : model.tokenizer.Encode(body.Require("prompt").String(),
                                                     body.BoolOr("add_special_tokens", true));
  // Not as a tree, which takes ten times the memory.
  std::string text = fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}],"token_strs":)",
                                 tokens.size(), model.context, fmt::join(tokens, ","));
  if (!spell) return text += "null}";
  text += '[';
  for (const TokenId token : tokens) {
    if (!text.ends_with('[')) text += ',';
    text += json::serialize(json::string_view(model.tokenizer.Spelling(token)));
  }
  return text += "]}";
}

std::string Detokenize(const Field& body, const TextModel& model) {
  const std::vector<TokenId> tokens = ReadTokenIds(body.Require("tokens"), model);
  if (TextBytes(tokens, model.tokenizer) > kMaxEchoBytes) {
    body.Require("tokens").Refuse(fmt::format("may stand for at most {} bytes", kMaxEchoBytes));
  }
  return json::serialize(
      json::object{{"prompt", model.tokenizer.Decode(tokens, /*skip_special_tokens=*/false)}});
}

}  // namespace outrider
