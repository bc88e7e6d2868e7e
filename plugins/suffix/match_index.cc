#include "match_index.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace outrider::suffix {
namespace {

constexpr size_t kFewestChains = 1024;
constexpr size_t kPlacesInAChain = 4;
// Of each chain.
constexpr int kMostVisits = 24;

}  // namespace

int MatchIndex::Extend(std::span<const TokenId> text, int most) {
  if (most == 0) return 0;
  const size_t count = std::max(kFewestChains, std::bit_ceil(text.size() / kPlacesInAChain));
  if (count > chains_.front().newest.size()) {
    for (Chains& chains : chains_) chains.newest.assign(count, 0);
    indexed_ = 0;
  }
  // The last place has no next token yet.
  const int added = std::clamp(static_cast<int>(text.size()) - 1 - indexed_, 0, most);
  for (Chains& chains : chains_) chains.older.resize(indexed_ + added + 1);
  for (int place = indexed_ + 1; place <= indexed_ + added; ++place) {
    uint64_t hash = 0;
    int hashed = 0;
    for (size_t list = 0; list < kOrders.size() && kOrders[list] <= place; ++list) {
      while (hashed < kOrders[list]) hash = HashFurther(hash, text[place - ++hashed]);
      Chains& chains = chains_[list];
      chains.older[place] = std::exchange(chains.newest[hash & (count - 1)], place);
    }
  }
  indexed_ += added;
  return added;
}

void MatchIndex::Find(std::span<const TokenId> text, const Ending& ending, int longest, int first,
                      std::vector<Match>& matches) const {
  if (indexed_ == 0) return;
  longest = std::min(longest, ending.Size());
  // Those of this length are in a list that has been searched.
  int searched = longest + 1;
  for (size_t list = kOrders.size(); list-- > 0;) {
    if (kOrders[list] > longest) continue;
    const Chains& chains = chains_[list];
    int place = chains.newest[ending.Hash(kOrders[list]) & (chains.newest.size() - 1)];
    for (int visits = 0, age = 0; place > first && visits < kMostVisits; ++visits) {
      const int most = std::min({longest, searched, place - first});
      int length = 0;
      while (length < most && text[place - 1 - length] == ending.Back(length)) ++length;
      if (length >= kOrders[list] && length < searched && text[place] != kBreak)
        matches.push_back({text[place], length, age++});
      place = chains.older[place];
    }
    searched = kOrders[list];
  }
}

}  // namespace outrider::suffix
