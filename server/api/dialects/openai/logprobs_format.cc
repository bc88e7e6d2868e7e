#include "server/api/dialects/openai/logprobs_format.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/value.hpp>

#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

namespace json = boost::json;
using Entry = TokenLogprobs::Entry;

// JSON has no infinity. This is what OpenAI and vLLM write.
double Finite(float logprob) { return std::max(logprob, -9999.0F); }

std::span<const Entry> Alternatives(const LogprobsFormat& format, const TokenLogprobs& logprobs) {
  return std::span(logprobs.top).first(std::min(format.top, logprobs.top_count));
}

// Tokens that are part of a character must stay apart, as they are keys. OpenAI spells them so.
std::string Name(const LogprobsFormat& format, TokenId token) {
  const std::string_view bytes = format.tokenizer.TokenBytes(token);
  if (format.tokens_as_ids || bytes.empty()) return fmt::format("token_id:{}", token);
  if (utf8::ValidLength(bytes) == bytes.size()) return std::string(bytes);
  std::string name = "bytes:";
  for (const unsigned char byte : bytes) name += fmt::format("\\x{:02x}", byte);
  return name;
}

int64_t CountCharacters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

json::object ChatEntry(const LogprobsFormat& format, const Entry& entry) {
  json::array bytes;
  for (const unsigned char byte : format.tokenizer.TokenBytes(entry.token)) bytes.push_back(byte);
  return {{"token", Name(format, entry.token)},
          {"logprob", Finite(entry.logprob)},
          {"bytes", std::move(bytes)}};
}

// A prompt's first token has no `logprobs`.
void AddToken(const LogprobsFormat& format, TokenId token, const TokenLogprobs* logprobs,
              int64_t offset, json::object& completion) {
  json::value own;
  json::value alternatives;
  if (logprobs != nullptr) {
    own = Finite(logprobs->chosen.logprob);
    json::object& by_name = alternatives.emplace_object();
    for (const Entry& entry : Alternatives(format, *logprobs)) {
      by_name.emplace(Name(format, entry.token), Finite(entry.logprob));
    }
    by_name.emplace(Name(format, token), own);
  }
  completion["tokens"].as_array().emplace_back(Name(format, token));
  completion["token_logprobs"].as_array().push_back(std::move(own));
  completion["top_logprobs"].as_array().push_back(std::move(alternatives));
  completion["text_offset"].as_array().emplace_back(offset);
}

// How much of the start of `text` the token stands for. A tokenizer may have added the token, or a
// space to it, or have normalized the text.
size_t LengthIn(std::string_view text, const Tokenizer& tokenizer, TokenId token) {
  const std::string_view bytes = tokenizer.TokenBytes(token);
  if (text.starts_with(bytes)) return bytes.size();
  if (tokenizer.IsSpecial(token)) return 0;
  if (bytes.starts_with(' ') && text.starts_with(bytes.substr(1))) return bytes.size() - 1;
  return std::min(bytes.size(), text.size());
}

}  // namespace

json::object LogprobsFormat::ForChat(std::span<const TokenLogprobs> logprobs) const {
  json::array content;
  for (const TokenLogprobs& one : logprobs) {
    json::object item = ChatEntry(*this, one.chosen);
    json::array& alternatives = item["top_logprobs"].emplace_array();
    for (const Entry& entry : Alternatives(*this, one)) {
      alternatives.emplace_back(ChatEntry(*this, entry));
    }
    content.emplace_back(std::move(item));
  }
  json::object result;
  result["content"] = std::move(content);
  return result;
}

json::object LogprobsFormat::ForCompletion() {
  json::object completion;
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
    completion[key].emplace_array();
  }
  return completion;
}

void LogprobsFormat::AddPrompt(std::span<const TokenId> tokens, std::string_view text,
                               std::span<const TokenLogprobs> logprobs, int64_t& offset,
                               json::object& completion) const {
  for (size_t i = 0; i < tokens.size(); ++i) {
    AddToken(*this, tokens[i], i == 0 ? nullptr : &logprobs[i - 1], offset, completion);
    const size_t length = LengthIn(text, tokenizer, tokens[i]);
    offset += CountCharacters(text.substr(0, length));
    text.remove_prefix(length);
  }
  offset += CountCharacters(text);
}

void LogprobsFormat::AddAnswer(std::span<const TokenLogprobs> logprobs, int64_t& offset,
                               json::object& completion) const {
  for (const TokenLogprobs& one : logprobs) {
    const TokenId token = one.chosen.token;
    AddToken(*this, token, &one, offset, completion);
    if (skip_special_tokens && tokenizer.IsSpecial(token)) continue;
    offset += CountCharacters(tokenizer.TokenBytes(token));
  }
}

json::array LogprobsFormat::ForPrompt(std::span<const TokenLogprobs> logprobs) const {
  json::array positions;
  positions.emplace_back(nullptr);
  for (const TokenLogprobs& one : logprobs) {
    json::object by_id;
    const auto add = [&](const Entry& entry, int rank) {
      by_id[std::to_string(entry.token)] =
          json::object{{"logprob", Finite(entry.logprob)},
                       {"rank", rank},
                       {"decoded_token", Name(*this, entry.token)}};
    };
    add(one.chosen, one.rank);
    int rank = 0;
    for (const Entry& entry : Alternatives(*this, one)) add(entry, ++rank);
    positions.emplace_back(std::move(by_id));
  }
  return positions;
}

}  // namespace outrider
