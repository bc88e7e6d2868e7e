#include "server/text/grammar/schema_numbers.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>

#include "server/text/grammar/patterns.h"

namespace outrider::schema {
namespace {

constexpr int kMostDecimals = 15;
// Schemas give the largest double to mean no bound. Each digit takes states, so it is drawn in.
constexpr long double kFarBound = 1e21L;
constexpr uint64_t kLargestModulus = 4096;

// A number as it is written with no exponent.
struct Decimal {
  explicit Decimal(long double number) : negative(number < 0) {
    // The smallest double has 324 decimals.
    std::array<char, 400> text;
    const long double size = std::abs(number);
    char* end = std::trunc(size) == size
                    ? std::to_chars(text.begin(), text.end(), size, std::chars_format::fixed, 0).ptr
                    : std::to_chars(text.begin(), text.end(), static_cast<double>(size),
                                    std::chars_format::fixed)
                          .ptr;
    char* point = std::find(text.begin(), end, '.');
    whole.assign(text.begin(), point);
    if (point != end) fraction.assign(point + 1, end);
  }

  bool negative;
  std::string whole;
  std::string fraction;
};

// A number's size as digits × 10^exponent, where the digits do not end in 0.
struct Scaled {
  explicit Scaled(const Decimal& number)
      : digits(number.whole + number.fraction),
        exponent(-static_cast<int>(number.fraction.size())) {
    for (; digits.ends_with('0'); ++exponent) digits.pop_back();
  }

  std::string digits;
  int exponent;
};

struct Step {
  uint64_t modulus = 0;
  int exponent = 0;
};

std::vector<Step> StepsOf(const Node& node) {
  std::vector<Step> steps;
  for (const json::value& value : node.Array("multipleOf")) {
    Step& step = steps.emplace_back();
    if (value.is_number() && Exact(value) > 0 && std::isfinite(Exact(value))) {
      const Scaled scaled{Decimal(Exact(value))};
      std::from_chars(scaled.digits.data(), scaled.digits.data() + scaled.digits.size(),
                      step.modulus);
      step.exponent = scaled.exponent;
    }
    if (step.modulus == 0) node.Refuse("multipleOf must be a number above 0, of at most 19 digits");
  }
  return steps;
}

struct Bound {
  bool Admits(long double number) const {
    return number == value ? !strict : (number > value) == (side > 0);
  }

  long double value;
  // 1 if numbers must lie above it, and -1 if below.
  int side;
  bool strict;
};

// Readers round a fraction to a double, which must not carry it onto or past the bound.
Bound ForFractions(const Bound& bound) {
  auto value = static_cast<double>(bound.value);
  if (!bound.Admits(value)) value = std::nextafter(value, bound.side * HUGE_VAL);
  return std::isfinite(value) ? Bound{value, bound.side, false} : bound;
}

Bound BoundAt(const json::value& number, int side, bool strict) {
  if (MayBeRounded(number)) return ForFractions({Exact(number), side, true});
  return {Exact(number), side, strict};
}

std::vector<Bound> BoundsOf(const Node& node) {
  std::vector<Bound> bounds;
  for (const std::string_view keyword :
       {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
    const json::value* given = node.Find(keyword);
    if (given == nullptr) continue;
    if (!given->is_number() || !std::isfinite(Exact(*given))) {
      node.Refuse(fmt::format("{} must be a number", keyword));
    }
    bounds.push_back(
        BoundAt(*given, keyword.ends_with("inimum") ? 1 : -1, keyword.starts_with("exclusive")));
  }
  // OpenAPI's int32, uint8 and so on.
  for (const std::string& format : node.Texts("format")) {
    for (const int bits : {8, 16, 32, 64}) {
      const long double count = std::ldexp(1.0L, bits);
      const bool is_signed = format == fmt::format("int{}", bits);
      if (!is_signed && format != fmt::format("uint{}", bits)) continue;
      const long double least = is_signed ? -count / 2 : 0;
      bounds.insert(bounds.end(), {{least, 1, false}, {least + count - 1, -1, false}});
    }
  }
  return bounds;
}

// The automaton of the states that `move` reaches. It gives nothing for a character that is barred.
template <typename State, typename Move, typename Accepts>
Automaton Explore(const Move& move, const Accepts& accepts, Effort& effort) {
  Automaton result;
  std::map<State, int> indices;
  std::vector<State> states;
  const auto index = [&](const State& state) {
    const auto [entry, is_new] = indices.try_emplace(state, result.Size());
    if (is_new) result.AddState(accepts(states.emplace_back(state)));
    return entry->second;
  };
  for (int from = index({}); from < result.Size(); ++from) {
    for (const char character : std::string_view("-.0123456789")) {
      effort.Spend(1);
      if (const std::optional<State> next = move(states[from], character)) {
        const int target = index(*next);
        const auto code = static_cast<char32_t>(character);
        result.states[from].edges.push_back({target, code, code});
      }
    }
  }
  return Simplified(std::move(result), effort);
}

// How the digits so far compare with those of a bound.
struct Comparison {
  auto operator<=>(const Comparison&) const = default;

  bool negative = false;
  bool in_fraction = false;
  size_t place = 0;
  int order = 0;
};

// Of well-formed numbers, it accepts those within the bound.
Automaton Within(const Bound& bound, Effort& effort) {
  const Decimal limit(bound.value);
  const auto at_point = [&](const Comparison& state) -> Comparison {
    if (state.in_fraction) return state;
    return {state.negative, true, 0, state.place < limit.whole.size() ? -1 : state.order};
  };
  const auto move = [&](Comparison state, char character) -> std::optional<Comparison> {
    if (character == '-') return Comparison{.negative = true};
    if (character == '.') return at_point(state);
    if (state.negative != limit.negative || (state.in_fraction && state.order != 0)) return state;
    const std::string& digits = state.in_fraction ? limit.fraction : limit.whole;
    if (state.place == digits.size()) {
      if (!state.in_fraction || character != '0') state.order = 1;
      return state;
    }
    const char digit = digits[state.place++];
    if (state.order == 0 && character != digit) state.order = character < digit ? -1 : 1;
    return state;
  };
  const auto accepts = [&](Comparison state) {
    state = at_point(state);
    if (state.order == 0 && state.place < limit.fraction.size()) state.order = -1;
    if (state.negative != limit.negative) state.order = 1;
    if (state.order == 0) return !bound.strict;
    return (state.negative ? -state.order : state.order) == bound.side;
  };
  return Explore<Comparison>(move, accepts, effort);
}

struct Remainder {
  auto operator<=>(const Remainder&) const = default;

  uint64_t value = 0;
  // For a step with decimals, how many were read, and -1 before the point. For one that ends in
  // zeros, how many of those were read last, counting from -1.
  int place = -1;
  // Nothing but 0 was read.
  bool zero = true;
};

// Of well-formed numbers, it accepts the multiples that have no more decimals than the step.
Automaton Multiples(const Step& step, Effort& effort) {
  if (step.modulus > kLargestModulus) {
    throw Unenforceable(fmt::format(
        "less its point and last zeros, multipleOf may be at most {}: list the values in an enum",
        kLargestModulus));
  }
  const int decimals = std::max(-step.exponent, 0);
  const int zeros = std::max(step.exponent, 0);
  const auto move = [&](Remainder state, char character) -> std::optional<Remainder> {
    if (character == '-') return Remainder();
    if (character == '.') {
      return decimals > 0 ? std::optional(Remainder{state.value, 0, state.zero}) : std::nullopt;
    }
    state.zero &= character == '0';
    if (decimals > 0 && state.place >= 0) ++state.place;
    if (decimals > 0 && state.place > decimals) return std::nullopt;
    if (decimals == 0) {
      // The step's own zeros are held back, and join the remainder only if more follows.
      if (character == '0' && state.place + 1 < zeros) {
        return Remainder{state.value, state.place + 1, state.zero};
      }
      for (; character != '0' && state.place >= 0; --state.place) {
        state.value = 10 * state.value % step.modulus;
      }
    }
    state.value = (10 * state.value + (character - '0')) % step.modulus;
    return state;
  };
  const auto accepts = [&](Remainder state) {
    for (int place = std::max(state.place, 0); place < decimals; ++place) {
      state.value = 10 * state.value % step.modulus;
    }
    return state.zero || (state.value == 0 && (decimals > 0 || state.place + 1 == zeros));
  };
  return Explore<Remainder>(move, accepts, effort);
}

Automaton Matching(std::string_view pattern, Effort& effort) {
  return PatternAutomaton(pattern, Match::kWhole, Dialects::kAll, effort);
}

Automaton WellFormed(int decimals, Effort& effort) {
  const std::string fraction = decimals > 0 ? fmt::format(R"((\.[0-9]{{1,{}}})?)", decimals) : "";
  return Difference(Matching("-?(0|[1-9][0-9]*)" + fraction, effort), Matching("-[0.]*", effort),
                    effort);
}

}  // namespace

json::value RewriteNumber(const Node& node, bool integer, Rules& rules) {
  std::vector<Bound> bounds = BoundsOf(node);
  const std::vector<Step> steps = StepsOf(node);
  const json::array& excluded = node.Array(kNotEnum);
  if (bounds.empty() && steps.empty() && std::ranges::none_of(excluded, &json::value::is_number)) {
    return json::object{{"type", integer ? "integer" : "number"}};
  }
  Effort& effort = rules.GetEffort();
  const auto within = [&](const Bound& bound) {
    return Within(integer ? bound : ForFractions(bound), effort);
  };
  const auto is_far = [](const Bound& bound) { return bound.value * bound.side > kFarBound / 10; };
  const bool draws_in = std::ranges::none_of(bounds, is_far);
  Automaton texts = WellFormed(integer ? 0 : kMostDecimals, effort);
  for (Bound& bound : bounds) {
    if (draws_in && bound.value * bound.side < -kFarBound) bound.value = -bound.side * kFarBound;
    texts = Intersection(texts, within(bound), effort);
  }
  const auto admits_all = [&](const Bound& bound) {
    return std::ranges::all_of(bounds, [&](const Bound& other) {
      return other.side == bound.side || (other.Admits(bound.value) && bound.Admits(other.value));
    });
  };
  if (texts.IsEmpty() && !integer && std::ranges::all_of(bounds, admits_all)) {
    node.Refuse(fmt::format("no number with {} decimals is within the bounds: use a smaller unit",
                            kMostDecimals));
  }
  for (const Step& step : steps) {
    texts = Intersection(texts, Multiples(step, effort), effort);
    if (step.exponent >= 0) continue;
    // With more digits than a double keeps, a fraction would be read as another number.
    const std::string short_enough =
        fmt::format(R"(-?(\d+|\d{{1,{}}}\.\d+))",
                    std::max(std::numeric_limits<double>::digits10 + step.exponent, 1));
    texts = Intersection(texts, Matching(short_enough, effort), effort);
  }
  for (const json::value& value : excluded) {
    if (!value.is_number() || !std::isfinite(Exact(value))) continue;
    const Automaton up_to = Difference(texts, within(BoundAt(value, 1, true)), effort);
    texts = Difference(texts, Difference(up_to, within(BoundAt(value, -1, true)), effort), effort);
  }
  return texts.IsEmpty() ? json::value(false) : Rules::Reference(rules.Number(texts));
}

bool NumberFits(const Node& node, const json::value& number) {
  if (!std::isfinite(Exact(number))) return false;
  const Scaled scaled{Decimal(Exact(number))};
  const auto divides = [&](const Step& step) {
    if (scaled.digits.empty()) return true;
    if (scaled.exponent < step.exponent) return false;
    __uint128_t remainder = 0;
    for (const char digit : scaled.digits + std::string(scaled.exponent - step.exponent, '0')) {
      remainder = (10 * remainder + (digit - '0')) % step.modulus;
    }
    return remainder == 0;
  };
  const auto admits = [&](const Bound& bound) { return bound.Admits(Exact(number)); };
  return std::ranges::all_of(BoundsOf(node), admits) && std::ranges::all_of(StepsOf(node), divides);
}

}  // namespace outrider::schema
