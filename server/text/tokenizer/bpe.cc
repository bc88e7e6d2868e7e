#include "server/text/tokenizer/bpe.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/text/tokenizer/fields.h"
#include "server/text/tokenizer/merge_queue.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

constexpr TokenId kMergedAway = -1;

TokenNames ReadSupportedVocabulary(const JsonField& model) {
  if (model["type"].String() != "BPE") Refuse(model["type"]);
  if (model["dropout"].Number(0, 1, 0) != 0) Refuse(model["dropout"]);
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].String("").empty()) Refuse(model[affix]);
  }
  return TokenNames(model["vocab"]);
}

// A merge is spelled "a b" or ["a", "b"].
std::optional<std::pair<std::string_view, std::string_view>> Halves(
    const boost::json::value& merge) {
  if (merge.is_string()) {
    const std::string_view text = merge.get_string();
    if (std::ranges::count(text, ' ') != 1) return std::nullopt;
    const size_t space = text.find(' ');
    return {{text.substr(0, space), text.substr(space + 1)}};
  }
  const boost::json::array* pair = merge.if_array();
  if (pair == nullptr || pair->size() != 2) return std::nullopt;
  if (!pair->front().is_string() || !pair->back().is_string()) return std::nullopt;
  return {{pair->front().get_string(), pair->back().get_string()}};
}

}  // namespace

Bpe::Bpe(const JsonField& model)
    : names_(ReadSupportedVocabulary(model)),
      fuse_unknown_(model["fuse_unk"].Boolean(false)),
      ignore_merges_(model["ignore_merges"].Boolean(false)) {
  ReadMerges(model["merges"]);
  if (const JsonField name = model["unk_token"]; name.IsSet()) {
    unknown_ = names_.Find(name.String());
    if (!unknown_) name.Fail(fmt::format(R"("{}" is not in the vocabulary)", name.String()));
  }
  if (model["byte_fallback"].Boolean(false)) {
    for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
      byte_tokens_[byte] = names_.Find(fmt::format("<0x{:02X}>", byte));
    }
  }
}

void Bpe::ReadMerges(const JsonField& merges) {
  const boost::json::array& list = merges.Array();
  merges_.reserve(list.size());
  for (int rank = 0; rank < std::ssize(list); ++rank) {
    const auto halves = Halves(list[rank]);
    if (!halves) merges.At(rank).Fail(R"(must be two tokens, as "a b" or ["a", "b"])");
    const auto id_of = [&](std::string_view name) {
      const auto id = names_.Find(name);
      if (!id) merges.At(rank).Fail(fmt::format(R"("{}" is not in the vocabulary)", name));
      return *id;
    };
    const auto [left, right] = *halves;
    const std::pair pair{id_of(left), id_of(right)};
    merges_[pair] = {rank, id_of(std::string(left).append(right))};
  }
}

void Bpe::Encode(std::string_view word, std::vector<TokenId>& out) const {
  if (ignore_merges_) {
    if (const auto whole = names_.Find(word)) return out.push_back(*whole);
  }
  const size_t start = out.size();
  Spell(word, out);
  out.resize(start + MergeAll(std::span(out).subspan(start)));
}

void Bpe::Spell(std::string_view word, std::vector<TokenId>& out) const {
  bool owes_unknown = false;
  const auto settle = [&] {
    if (std::exchange(owes_unknown, false)) out.push_back(*unknown_);
  };
  while (!word.empty()) {
    const std::string_view character = word.substr(0, utf8::First(word).size);
    word.remove_prefix(character.size());
    if (const auto id = names_.Find(character)) {
      settle();
      out.push_back(*id);
    } else if (!SpellAsBytes(character, out) && unknown_) {
      if (!fuse_unknown_) settle();
      owes_unknown = true;
    }
  }
  settle();
}

bool Bpe::SpellAsBytes(std::string_view character, std::vector<TokenId>& out) const {
  const auto has_token = [&](unsigned char byte) { return byte_tokens_[byte].has_value(); };
  if (!std::ranges::all_of(character, has_token)) return false;
  for (const unsigned char byte : character) out.push_back(*byte_tokens_[byte]);
  return true;
}

size_t Bpe::MergeAll(std::span<TokenId> tokens) const {
  const int count = static_cast<int>(tokens.size());
  if (count < 2) return count;
  struct Neighbors {
    int before;
    int after;
  };
  std::vector<Neighbors> links(count);
  for (int i = 0; i < count; ++i) links[i] = {i - 1, i + 1};
  const auto merge_at = [&](int left) {
    const bool paired = left >= 0 && links[left].after < count;
    return paired ? FindMerge(tokens[left], tokens[links[left].after]) : nullptr;
  };

  MergeQueue candidates(count);
  const auto consider = [&](int left) {
    if (const Merge* merge = merge_at(left)) candidates.Push(merge->rank, left);
  };
  for (int i = 0; i < count; ++i) consider(i);

  while (const auto candidate = candidates.Pop()) {
    const auto [rank, left] = *candidate;
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // One side has merged since.
    const int right = links[left].after;
    tokens[left] = merge->result;
    tokens[right] = kMergedAway;
    links[left].after = links[right].after;
    if (links[left].after < count) links[links[left].after].before = left;
    consider(links[left].before);
    consider(left);
  }
  return std::remove(tokens.begin(), tokens.end(), kMergedAway) - tokens.begin();
}

const Bpe::Merge* Bpe::FindMerge(TokenId left, TokenId right) const {
  const auto found = merges_.find({left, right});
  return found == merges_.end() ? nullptr : &found->second;
}

}  // namespace outrider
