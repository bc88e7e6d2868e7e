#include "server/text/tokenizer/tokenizer.h"

#include <fmt/core.h>

#include "outrider/error.h"
#include "runtime/checkpoint/json_file.h"
#include "server/text/tokenizer/byte_alphabet.h"
#include "server/text/tokenizer/pipeline.h"
#include "server/text/tokenizer/stream_decoder.h"
#include "server/text/tokenizer/tokenizer_config.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

// Most problems here are whole sentences, such as `"z" is not in the vocabulary`.
constexpr std::string_view kSeparator = ": ";

}  // namespace

Tokenizer::Tokenizer(std::shared_ptr<const TokenizerPipeline> pipeline)
    : pipeline_(std::move(pipeline)) {}

Tokenizer Tokenizer::Load(const std::filesystem::path& folder) {
  const std::string file = folder / "tokenizer.json";
  boost::json::value json = ReadJsonObject(file);
  const TokenizerSettings settings(folder, kSeparator);
  ApplySpacing(settings, json.get_object());
  return Tokenizer(
      std::make_shared<TokenizerPipeline>(JsonField(json, file, kSeparator), settings));
}

Tokenizer Tokenizer::Bytes() {
  boost::json::object vocab;
  for (int byte = 0; byte < 256; ++byte) {
    vocab[ToByteAlphabet(std::string(1, static_cast<char>(byte)))] = byte;
  }
  const boost::json::value byte_level = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
  const boost::json::value json = {
      {"model", {{"type", "BPE"}, {"vocab", vocab}, {"merges", boost::json::array()}}},
      {"pre_tokenizer", byte_level},
      {"decoder", byte_level}};
  auto pipeline = std::make_shared<TokenizerPipeline>(JsonField(json, ""), TokenizerSettings());
  for (char filler = ' '; filler <= '~'; ++filler) pipeline->fillers.push_back({.bytes = {filler}});
  return Tokenizer(std::move(pipeline));
}

std::vector<TokenId> Tokenizer::Encode(std::string_view text, bool add_special_tokens) const {
  if (const size_t valid = utf8::ValidLength(text); valid < text.size()) {
    throw Error(fmt::format("the text is not valid UTF-8 at byte {}", valid));
  }
  const auto& [before, after] = pipeline_->post_processor;
  std::vector<TokenId> tokens;
  if (add_special_tokens) tokens = before;
  pipeline_->Encode(text, tokens);
  if (add_special_tokens) tokens.insert(tokens.end(), after.begin(), after.end());
  return tokens;
}

// By cutting the text, since some tokenizers take all of it as one word.
std::vector<TokenId> Tokenizer::EncodeBeginning(std::string_view text, bool add_special_tokens,
                                                size_t enough) const {
  constexpr size_t kUsualTokenBytes = 4;
  for (size_t bytes = kUsualTokenBytes * (enough + 1); bytes < text.size();) {
    std::vector<TokenId> tokens =
        Encode(text.substr(0, utf8::ValidLength(text.substr(0, bytes))), add_special_tokens);
    if (tokens.size() > enough) return tokens;
    // A quarter more than would do at this rate.
    bytes = bytes * (enough + 1) / std::max<size_t>(tokens.size(), 1) / 4 * 5;
  }
  return Encode(text, add_special_tokens);
}

std::string Tokenizer::Decode(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  StreamDecoder stream(*this, {.skip_special_tokens = skip_special_tokens});
  std::string text;
  for (const TokenId token : tokens) text += stream.Push(token);
  return text += stream.Finish();
}

std::optional<TokenId> Tokenizer::Find(std::string_view token) const {
  return pipeline_->names.Find(token);
}

std::optional<TokenId> Tokenizer::EndToken() const { return pipeline_->end_token; }

std::string Tokenizer::Spelling(TokenId token) const {
  if (token >= 0 && token < Size()) return pipeline_->names.Name(token);
  return ToByteAlphabet(TokenBytes(token));  // Only the stand-in has bytes here.
}

std::string_view Tokenizer::TokenBytes(TokenId token) const {
  return pipeline_->Decoded(token).bytes;
}

bool Tokenizer::IsSpecial(TokenId token) const { return pipeline_->Decoded(token).special; }

int Tokenizer::Size() const { return pipeline_->names.Size(); }

}  // namespace outrider
