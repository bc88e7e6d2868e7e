#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "outrider/types.h"

namespace outrider::suffix {

inline constexpr int kLongestMatch = 32;

// Takes one more token, from further back, into the hash of a text's last tokens.
constexpr uint64_t HashFurther(uint64_t hash, TokenId token) {
  hash = (hash + static_cast<uint32_t>(token) + 1) * 0x9E3779B97F4A7C15ULL;
  return hash ^ (hash >> 32);
}

// A copy of a text's last tokens, drafted ones included.
class Ending {
 public:
  Ending() = default;
  explicit Ending(std::span<const TokenId> text)
      : size_(static_cast<int>(std::min(text.size(), backwards_.size()))) {
    std::ranges::reverse_copy(text.last(size_), backwards_.begin());
  }

  Ending Then(TokenId token) const {
    Ending longer;
    longer.size_ = std::min(size_ + 1, kLongestMatch);
    longer.backwards_[0] = token;
    std::copy_n(backwards_.begin(), kLongestMatch - 1, longer.backwards_.begin() + 1);
    return longer;
  }

  int Size() const { return size_; }
  // 0 is the last token.
  TokenId Back(int distance) const { return backwards_[distance]; }
  // Of the last `length` tokens, at most Size().
  uint64_t Hash(int length) const {
    uint64_t hash = 0;
    for (int distance = 0; distance < length; ++distance) hash = HashFurther(hash, Back(distance));
    return hash;
  }

 private:
  std::array<TokenId, kLongestMatch> backwards_ = {};
  int size_ = 0;
};

}  // namespace outrider::suffix
