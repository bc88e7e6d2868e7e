#include "server/api/openai/tokenizer_routes.h"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "server/api/openai/prompt.h"
#include "server/api/openai/tool_fields.h"
#include "server/api/openai/unsupported_fields.h"

namespace outrider {

namespace json = boost::json;

std::string Tokenize(const Field& body, const TextModel& model) {
  RefuseUnsupportedFields(body);
  const ToolUse tools = ReadToolUse(body, model.defaults);
  const bool spell = body.BoolOr("return_token_strs", false);
  const std::vector<TokenId> tokens =
      body.Find("messages") ? ReadChatPrompt(body, tools.offered, model).tokens
                            : model.tokenizer.Encode(body.Require("prompt").String(),
                                                     body.BoolOr("add_special_tokens", true));
  json::object response{{"count", tokens.size()}, {"max_model_len", model.context}};
  response["tokens"] = json::array(tokens.begin(), tokens.end());
  response["token_strs"] = nullptr;
  if (spell) {
    json::array& spellings = response["token_strs"].emplace_array();
    for (const TokenId token : tokens) spellings.emplace_back(model.tokenizer.Spelling(token));
  }
  return json::serialize(response);
}

std::string Detokenize(const Field& body, const TextModel& model) {
  const std::vector<TokenId> tokens = ReadTokenIds(body.Require("tokens"), model);
  return json::serialize(
      json::object{{"prompt", model.tokenizer.Decode(tokens, /*skip_special_tokens=*/false)}});
}

}  // namespace outrider
