#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <boost/unordered/unordered_flat_set.hpp>
#include <compare>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "server/text/grammar/network.h"
#include "server/text/grammar/plain_text.h"

namespace outrider::grammar {

// Parses by Earley's method, but gives equal situations one number, a place, and remembers the
// moves between them. So most bytes cost one look-up, and a text takes memory only for its nesting.
// For one thread at a time. The network must outlive it. A method that is not const passes
// checkpoints, and changes no place if it throws.
class Recognizer {
 public:
  using Place = int;
  // No text can go on from here.
  static constexpr Place kNowhere = 0;
  static constexpr Place kUnknown = -1;

  explicit Recognizer(const Network& network);

  Place Start();
  // Throws Error if the text can be read in too many ways.
  Place Next(Place place, uint8_t byte) {
    const Place known = KnownNext(place, byte);
    return known != kUnknown ? known : Learn(place, byte);
  }
  Place KnownNext(Place place, uint8_t byte) const { return moves_[place + classes_[byte]]; }
  // A place that allows the same next `bytes`, without the limits on length that lie beyond them.
  Place Within(Place place, int bytes);

  bool CanEnd(Place place) const;
  // The byte that must come next, if there is one.
  std::optional<uint8_t> OnlyByte(Place place) const;
  // Any plain text of this many characters can follow.
  int PlainLength(Place place) const;
  // Whether it is quick to show that no longer plain text can follow.
  bool PlainTextEndsBy(Place place, int length);

  size_t Bytes() const;
  // Forgets all other places, and renumbers these.
  void KeepOnly(std::span<Place* const> places);

 private:
  // One way to read the text so far.
  struct Item {
    auto operator<=>(const Item&) const = default;
    friend size_t hash_value(const Item& item) { return item.Hash(); }
    size_t Hash() const;

    int state;
    // The rounds that a repeat has had.
    int count;
    // The characters that the rule may still take.
    int left;
    // The set of items that go on once the rule is done. While a place is being made, ~i stands for
    // that of calls_[i].
    int callers;
  };

  // Numbers sorted sets of items. The empty one is 0.
  class ItemSets {
   public:
    ItemSets() { Add({}); }
    int Add(std::span<const Item> items);
    // Valid until the next Add.
    std::span<const Item> operator[](int set) const {
      return {items_.data() + bounds_[set], items_.data() + bounds_[set + 1]};
    }
    int Size() const { return static_cast<int>(bounds_.size()) - 1; }
    size_t Bytes() const;

   private:
    std::vector<Item> items_;
    std::vector<size_t> bounds_ = {0};
    boost::unordered_flat_map<size_t, int> by_hash_;
  };

  // All calls of one rule at the place being made.
  struct OpenCall {
    // In returns_.
    int last_return = -1;
    // Whether the rule can be done with no byte read.
    bool done = false;
    bool being_closed = false;
    int callers = -1;
  };
  struct Return {
    Item item;
    int previous;
  };

  std::span<const Item> Items(Place place) const { return places_[place / width_]; }
  Place Learn(Place place, uint8_t byte);
  void ReadAny(Place place, std::span<const ByteRange> form, std::vector<Place>& results);
  void Spend(size_t steps);
  void JoinSeeds();
  Place PlaceOfSeeds();
  void Reach(Item item);
  void Expand(const Item& item);
  void Enter(int rule, int left, const Item& back);
  int Close(int callers);
  int GatherCallers(const OpenCall& call);
  Place AddPlace(std::vector<Item>& items);

  const Network& network_;
  const std::array<uint8_t, 256> classes_;
  const int width_;
  // A set's items refer only to sets before it.
  ItemSets callers_;
  ItemSets places_;
  // A place is the start of its row, which has a move for each class of bytes.
  std::vector<Place> moves_;

  // For the place being made.
  size_t steps_ = 0;
  std::vector<Item> seeds_;
  std::vector<Item> pending_;
  std::vector<Item> reached_;
  std::vector<Item> gathered_;
  boost::unordered_flat_set<Item> expanded_;
  std::vector<OpenCall> calls_;
  boost::unordered_flat_map<std::pair<int, int>, int> call_of_rule_;
  std::vector<Return> returns_;
  std::vector<int> closing_;
};

}  // namespace outrider::grammar
