#include "server/api/routes/tokenizer_routes.h"

#include <fmt/format.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "server/api/dialects/openai/chat_request.h"
#include "server/api/request/prompt.h"
#include "server/api/request/request_limits.h"
#include "server/api/request/request_sizes.h"
#include "server/api/request/unsupported_fields.h"
#include "server/text/json.h"

namespace outrider {

namespace json = boost::json;

std::string Tokenize(const Field& body, const TextModel& model) {
  RefuseUnsupportedFields(body);
  const bool spell = body.BoolOr("return_token_strs", false);
  const std::vector<TokenId> tokens =
      body.Find("messages")
          ? ReadChatPrompt(ReadChat(body, model), body, model, PromptLength::kAny).tokens
          : model.tokenizer.Encode(body.Require("prompt").String(),
                                   body.BoolOr("add_special_tokens", true));
  // Not as a tree, which takes ten times the memory.
  std::string text = fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}],"token_strs":)",
                                 tokens.size(), model.context, fmt::join(tokens, ","));
  if (!spell) return text += "null}";
  text += '[';
  for (const TokenId token : tokens) {
    if (!text.ends_with('[')) text += ',';
    text += JsonString(model.tokenizer.Spelling(token));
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

std::string DescribeTokenizer(const TextModel& model) {
  json::object info = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                       {"model_max_length", model.context},
                       {"eos_token", nullptr}};
  if (!model.end_tokens.empty())
    info["eos_token"] = model.tokenizer.Spelling(model.end_tokens.front());
  for (const auto& [role, text] : model.special_tokens) info[role] = text;
  if (model.chat_template) info["chat_template"] = model.chat_template->Source();
  return json::serialize(info);
}

}  // namespace outrider
