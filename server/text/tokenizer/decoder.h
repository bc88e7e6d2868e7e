#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/checkpoint/json_field.h"
#include "server/text/tokenizer/normalizer.h"

namespace outrider {

// What one token adds to a decoded text.
struct DecodedToken {
  std::string bytes;
  // Spelled like <0xE2>.
  bool fallback_byte = false;
  bool special = false;
};

// tokenizer.json's "decoder". It is ByteLevel, or SentencePiece's sequence of Replace,
// ByteFallback, Fuse and perhaps a Strip of one leading space. Immutable and thread-safe.
class Decoder {
 public:
  // Throws Error for any other decoder.
  explicit Decoder(const JsonField& field);

  DecodedToken Decode(std::string_view name) const;

  bool IsByteLevel() const { return !replacement_; }
  bool StripsLeadingSpace() const { return strips_leading_space_; }

 private:
  std::optional<Replacement> replacement_;
  bool strips_leading_space_ = false;
};

}  // namespace outrider
