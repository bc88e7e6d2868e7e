#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "outrider/types.h"

namespace outrider {

// Stands for a salt and all tokens up to the end of a page.
struct PageHash {
  uint64_t low = 0;
  uint64_t high = 0;

  bool operator==(const PageHash&) const = default;
};

// Finds computed pages by their text. A page's text is its own tokens and the lookahead after them.
class PrefixIndex {
 public:
  PrefixIndex(int page_count, int lookahead_tokens);

  int TextLength() const { return text_length_; }
  // What comes before a request's first page.
  PageHash Start(std::string_view salt) const;
  PageHash Next(const PageHash& before, std::span<const TokenId> text) const;

  // A hash alone is not trusted: the page's tokens must be the same too.
  std::optional<PageId> Find(const PageHash& hash, std::span<const TokenId> text) const;

  // Records what a page holds, and lists it.
  void Name(PageId page, const PageHash& hash, std::span<const TokenId> text);
  // Lists a page that has a name, unless another has the same. Returns the one that is listed.
  std::optional<PageId> List(PageId page);
  void Forget(PageId page);

 private:
  struct LowBits {
    size_t operator()(const PageHash& hash) const { return hash.low; }
  };

  int text_length_;
  // Secret, so that no client can aim at a collision.
  uint64_t seed_;
  std::vector<std::optional<PageHash>> names_;
  std::vector<TokenId> texts_;
  std::unordered_map<PageHash, PageId, LowBits> listed_;
};

}  // namespace outrider
