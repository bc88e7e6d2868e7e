#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/checkpoint/json_field.h"
#include "server/text/tokenizer/token_names.h"

namespace outrider {

// tokenizer.json's "model": byte-pair encoding. Immutable and thread-safe.
class Bpe {
 public:
  // Throws Error for another kind of model, or for an option that no supported family uses.
  explicit Bpe(const JsonField& model);

  // Appends the tokens of one word, in O(n log n). A character that has no token, no byte tokens
  // and no unknown token to stand for it is dropped, as `tokenizers` drops it.
  void Encode(std::string_view word, std::vector<TokenId>& out) const;

  // Without the added tokens.
  const TokenNames& Names() const { return names_; }

 private:
  struct Merge {
    int rank;
    TokenId result;
  };

  void ReadMerges(const JsonField& merges);
  void Spell(std::string_view word, std::vector<TokenId>& out) const;
  bool SpellAsBytes(std::string_view character, std::vector<TokenId>& out) const;
  // Merges in place, and returns how many tokens are left.
  size_t MergeAll(std::span<TokenId> tokens) const;
  const Merge* FindMerge(TokenId left, TokenId right) const;

  TokenNames names_;
  boost::unordered_flat_map<std::pair<TokenId, TokenId>, Merge> merges_;
  std::array<std::optional<TokenId>, 256> byte_tokens_;
  std::optional<TokenId> unknown_;
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace outrider
