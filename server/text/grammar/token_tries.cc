#include "server/text/grammar/token_tries.h"

#include <algorithm>

#include "core/engine/constraint.h"
#include "server/text/calls/call_form.h"
#include "server/text/grammar/network.h"
#include "server/text/grammar/plain_text.h"

namespace outrider::grammar {
namespace {

// The plain lengths of the tries, besides that of the longest token.
constexpr int kPlainLengths[] = {0, TokenTries::kShortLength, 32};

struct SortedToken {
  std::string_view text;
  TokenId id;
  // kUnlimited if it is not plain.
  int plain_length;
};

int PlainCharacters(std::string_view text) {
  const auto fits = [](ByteRange range, uint8_t byte) {
    return range.first <= byte && byte <= range.last;
  };
  int characters = 0;
  for (; !text.empty(); ++characters) {
    const PlainForm* form = std::ranges::find_if(
        kPlainForms, [&](const PlainForm& one) { return fits(one.ranges[0], text.front()); });
    if (form == std::end(kPlainForms) ||
        !std::ranges::equal(form->Bytes(), text.substr(0, form->size), fits)) {
      return kUnlimited;
    }
    text.remove_prefix(form->size);
  }
  return characters;
}

std::vector<uint32_t> PlainMask(const std::vector<SortedToken>& tokens, int length,
                                int vocabulary) {
  std::vector<uint32_t> mask(MaskWords(vocabulary));
  for (const SortedToken& token : tokens) {
    if (token.plain_length <= length) mask[token.id / 32] |= 1U << token.id % 32;
  }
  return mask;
}

TokenTrie MakeTrie(const std::vector<SortedToken>& tokens, int plain_length, int vocabulary) {
  TokenTrie trie = {plain_length, PlainMask(tokens, plain_length, vocabulary)};
  trie.roots.fill(-1);
  std::vector<int> path;
  const auto climb_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie.nodes[path.back()].end = trie.nodes.size();
  };
  const auto add_node = [&](uint8_t byte) {
    trie.nodes.push_back(
        {0, static_cast<uint32_t>(trie.tokens.size()), static_cast<uint32_t>(path.size()), byte});
    path.push_back(static_cast<int>(trie.nodes.size()) - 1);
  };
  std::string_view previous;
  for (const auto& [text, id, length] : tokens) {
    if (length <= plain_length) continue;
    climb_to(std::ranges::mismatch(text, previous).in1 - text.begin());
    while (path.size() < text.size()) add_node(text[path.size()]);
    trie.roots[static_cast<uint8_t>(text.front())] = path.front();
    trie.tokens.push_back(id);
    previous = text;
  }
  climb_to(0);
  add_node(0);
  trie.nodes.shrink_to_fit();
  return trie;
}

}  // namespace

TokenTries::TokenTries(Tokenizer tokenizer, int vocabulary, std::vector<TokenId> end_tokens)
    : tokenizer_(std::move(tokenizer)), end_tokens_(std::move(end_tokens)), texts_(vocabulary) {
  std::vector<SortedToken> tokens;
  for (TokenId token = 0; token < vocabulary; ++token) {
    const std::string_view text = tokenizer_.TokenBytes(token);
    if (text.empty() || std::ranges::count(end_tokens_, token) > 0) continue;
    if (tokenizer_.IsSpecial(token) && std::ranges::count(Markers(), text) == 0) continue;
    texts_[token] = text;
    most_bytes_ = std::max(most_bytes_, static_cast<int>(text.size()));
    tokens.push_back({text, token, PlainCharacters(text)});
  }
  std::ranges::sort(tokens, {}, &SortedToken::text);
  for (const int length : kPlainLengths) {
    if (length < most_bytes_) tries_.push_back(MakeTrie(tokens, length, vocabulary));
  }
  tries_.push_back(MakeTrie(tokens, most_bytes_, vocabulary));
  for (int length = 0; length < kShortLength; ++length) {
    short_masks_[length] = PlainMask(tokens, length, vocabulary);
  }
}

const TokenTrie& TokenTries::For(int plain_length) const {
  return *std::prev(std::ranges::upper_bound(tries_, plain_length, {}, &TokenTrie::plain_length));
}

}  // namespace outrider::grammar
