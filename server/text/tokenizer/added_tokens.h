#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "outrider/types.h"
#include "runtime/checkpoint/json_field.h"

namespace outrider {

// A token that is cut out of the text before the model sees it.
struct AddedToken {
  // Reads all but the id. Throws Error if `field` is malformed.
  static AddedToken Read(const JsonField& field);

  std::string content;
  bool special = false;
  // Matched in the normalized text, not the original.
  bool normalized = false;
  // Swallows the white space on that side.
  bool lstrip = false;
  bool rstrip = false;
  // Not matched next to a word character.
  bool single_word = false;
};

using AddedTokens = std::map<TokenId, AddedToken>;

// Finds added tokens in a text: the leftmost first, and of those the longest. Thread-safe once
// built.
class AddedTokenFinder {
 public:
  using TextSink = std::function<void(std::string_view text, size_t offset)>;

  // `token.content` must not be empty.
  void Add(TokenId id, const AddedToken& token);

  // In order, appends the tokens in `text` to `out` and gives `between` the stretches around them.
  void Split(std::string_view text, std::vector<TokenId>& out, const TextSink& between) const;

 private:
  using Entry = std::pair<TokenId, AddedToken>;

  const Entry* LongestPrefix(std::string_view text) const;

  // A trie whose root is node 0.
  boost::unordered_flat_map<std::pair<size_t, char>, size_t> children_;
  boost::unordered_flat_map<size_t, Entry> entries_;
};

}  // namespace outrider
