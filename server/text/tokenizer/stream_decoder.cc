#include "server/text/tokenizer/stream_decoder.h"

#include <algorithm>
#include <utility>

#include "server/text/tokenizer/pipeline.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

std::string DecodeFallbackRun(std::string bytes) {
  if (utf8::ValidLength(bytes) == bytes.size()) return bytes;
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i) text += utf8::kReplacementCharacter;
  return text;
}

}  // namespace

StreamDecoder::StreamDecoder(Tokenizer tokenizer, StreamDecoderOptions options)
    : tokenizer_(std::move(tokenizer)),
      skip_special_tokens_(options.skip_special_tokens),
      kept_(options.kept),
      at_start_(!options.continues_text) {}

std::string StreamDecoder::Push(TokenId token) {
  const DecodedToken& decoded = tokenizer_.pipeline_->Decoded(token);
  const bool skipped =
      decoded.special && skip_special_tokens_ && std::ranges::count(kept_, decoded.bytes) == 0;
  if (decoded.bytes.empty() || skipped) return {};
  if (tokenizer_.pipeline_->decoder.IsByteLevel()) return utf8::TakeSettled(held_ += decoded.bytes);
  if (decoded.fallback_byte) {
    held_ += decoded.bytes;
    return {};
  }
  return Emit(DecodeFallbackRun(std::exchange(held_, {})) + decoded.bytes);
}

std::string StreamDecoder::Finish() {
  std::string held = std::exchange(held_, {});
  if (held.empty()) return {};
  if (tokenizer_.pipeline_->decoder.IsByteLevel()) return std::string(utf8::kReplacementCharacter);
  return Emit(DecodeFallbackRun(std::move(held)));
}

std::string StreamDecoder::Emit(std::string text) {
  const bool first = std::exchange(at_start_, false);
  if (first && tokenizer_.pipeline_->decoder.StripsLeadingSpace() && text.starts_with(' ')) {
    text.erase(0, 1);
  }
  return text;
}

}  // namespace outrider
