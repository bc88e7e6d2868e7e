#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "server/text/tokenizer/tokenizer.h"

namespace outrider::grammar {

// The vocabulary, parted into the plain tokens up to some length and a trie of all others.
struct TokenTrie {
  // Each comes before those below it, and tokens are in the same order.
  struct Node {
    // The first node that is not below it.
    uint32_t end;
    // Where the tokens at and below it begin.
    uint32_t tokens;
    // The bytes before its own.
    uint32_t depth : 24;
    uint32_t byte : 8;
  };

  bool IsPlain(uint32_t token) const {
    return token / 32 < plain_mask.size() && (plain_mask[token / 32] >> token % 32 & 1) != 0;
  }

  // In characters.
  int plain_length = 0;
  std::vector<uint32_t> plain_mask;
  // A last one only ends the tokens.
  std::vector<Node> nodes;
  std::vector<TokenId> tokens;
  // For each first byte, its node, or else -1.
  std::array<int, 256> roots{};
};

// One model's tokens, as masks need them. Immutable.
class TokenTries {
 public:
  // Most tokens are shorter.
  static constexpr int kShortLength = 16;

  // An answer ends with one of `end_tokens`. `vocabulary` is the width of the model's logits.
  TokenTries(Tokenizer tokenizer, int vocabulary, std::vector<TokenId> end_tokens);

  const Tokenizer& GetTokenizer() const { return tokenizer_; }
  const std::vector<TokenId>& EndTokens() const { return end_tokens_; }
  // Empty for a token that no text may have.
  std::string_view Text(TokenId token) const {
    return static_cast<size_t>(token) < texts_.size() ? texts_[token] : std::string_view();
  }
  int MostBytes() const { return most_bytes_; }
  // The smallest one whose plain tokens have at most this many characters.
  const TokenTrie& For(int plain_length) const;
  // The plain tokens of at most this many characters, which must be under kShortLength.
  const std::vector<uint32_t>& ShortPlainMask(int length) const { return short_masks_[length]; }

 private:
  const Tokenizer tokenizer_;
  const std::vector<TokenId> end_tokens_;
  std::vector<std::string_view> texts_;
  int most_bytes_ = 0;
  std::vector<TokenTrie> tries_;
  std::array<std::vector<uint32_t>, kShortLength> short_masks_;
};

}  // namespace outrider::grammar
