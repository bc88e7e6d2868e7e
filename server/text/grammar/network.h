#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace outrider::grammar {

inline constexpr int kUnlimited = std::numeric_limits<int>::max();

inline bool BeginsCharacter(uint8_t byte) { return (byte & 0xC0) != 0x80; }

// A grammar as an automaton over bytes, whose states may call others as rules. No rule may reach
// itself before it has read a byte. Immutable, and independent of any tokenizer.
class Network {
 public:
  // The answer may end.
  static constexpr int kEnd = 0;
  // The rule is done, and its caller goes on.
  static constexpr int kReturn = 1;
  static constexpr int kStart = 2;
  // As the rule of a call that reads nothing.
  static constexpr int kNoRule = -1;

  struct Edge {
    auto operator<=>(const Edge&) const = default;

    uint8_t first;
    uint8_t last;
    int target;
  };
  struct Call {
    // Its first state.
    int rule;
    int next;
    // A rule with such a limit may call others only at its ends.
    int most_characters = kUnlimited;
    // With other counts than these, it is all that its state does.
    int least = 1;
    int most = 1;
  };
  struct Draft {
    std::vector<Edge> edges;
    std::vector<Call> calls;
  };

  // Throws Error, and passes checkpoints.
  explicit Network(std::vector<Draft> states);

  // In order.
  std::span<const Edge> Edges(int state) const {
    return {edges_.data() + states_[state].edges, edges_.data() + states_[state + 1].edges};
  }
  std::span<const Call> Calls(int state) const {
    return {calls_.data() + states_[state].calls, calls_.data() + states_[state + 1].calls};
  }

  // How many of `left` characters remain past an edge. Negative if the rule could not end in time.
  int LeftAfter(const Edge& edge, int left) const {
    if (left == kUnlimited) return left;
    if (BeginsCharacter(edge.first)) --left;
    return left >= states_[edge.target].needed ? left : -1;
  }
  // Under a limit on characters, no state needs more than this to end its rule.
  int MostNeeded() const { return most_needed_; }
  // Any plain text (see plain_text.h) of this many characters can follow, with `left` remaining.
  int PlainLength(int state, int left) const;

  // Bytes that no edge tells apart share a class. Classes rise with their bytes.
  const std::array<uint8_t, 256>& ByteClasses() const { return classes_; }
  size_t Bytes() const;

 private:
  struct State {
    uint32_t edges;
    uint32_t calls;
    // Whether it can be reached under a limit on characters, and the fewest that then end the rule.
    bool limited = false;
    int needed = 0;
    int plain_length = kUnlimited;
  };

  int Size() const { return static_cast<int>(states_.size()) - 1; }
  void ClassifyBytes();
  void CountNeeded();
  void MeasurePlainText();

  // One more than there are, to end the last one's spans.
  std::vector<State> states_;
  std::vector<Edge> edges_;
  std::vector<Call> calls_;
  std::array<uint8_t, 256> classes_{};
  int most_needed_ = 0;
};

}  // namespace outrider::grammar
