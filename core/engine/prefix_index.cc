#include "core/engine/prefix_index.h"

#include <xxhash.h>

#include <algorithm>
#include <array>

#include "core/engine/random_seed.h"

namespace outrider {
namespace {

PageHash Hash(const void* data, size_t bytes, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(data, bytes, seed);
  return {hash.low64, hash.high64};
}

}  // namespace

PrefixIndex::PrefixIndex(int page_count, int lookahead_tokens)
    : text_length_(kPageTokens + lookahead_tokens),
      seed_(RandomSeed()),
      names_(page_count),
      texts_(names_.size() * text_length_) {
  listed_.reserve(page_count);
}

PageHash PrefixIndex::Start(std::string_view salt) const {
  return Hash(salt.data(), salt.size(), ~seed_);
}

PageHash PrefixIndex::Next(const PageHash& before, std::span<const TokenId> text) const {
  const std::array<PageHash, 2> both = {before, Hash(text.data(), text.size_bytes(), seed_)};
  return Hash(both.data(), sizeof(both), seed_);
}

std::optional<PageId> PrefixIndex::Find(const PageHash& hash, std::span<const TokenId> text) const {
  const auto found = listed_.find(hash);
  if (found == listed_.end()) return std::nullopt;
  const auto stored = texts_.begin() + int64_t{found->second} * text_length_;
  if (!std::equal(text.begin(), text.end(), stored)) return std::nullopt;
  return found->second;
}

void PrefixIndex::Name(PageId page, const PageHash& hash, std::span<const TokenId> text) {
  names_[page] = hash;
  std::ranges::copy(text, texts_.begin() + int64_t{page} * text_length_);
  List(page);
}

std::optional<PageId> PrefixIndex::List(PageId page) {
  if (!names_[page]) return std::nullopt;
  return listed_.try_emplace(*names_[page], page).first->second;
}

void PrefixIndex::Forget(PageId page) {
  if (!names_[page]) return;
  const auto found = listed_.find(*names_[page]);
  if (found != listed_.end() && found->second == page) listed_.erase(found);
  names_[page].reset();
}

}  // namespace outrider
