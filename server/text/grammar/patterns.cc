#include "server/text/grammar/patterns.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

namespace outrider::schema {
namespace {

// Libraries put these into schemas on their own, so their users cannot take the lookahead out.
// They are zod's e-mail address and Pydantic's Decimal, each with an equal pattern that has none.
constexpr std::pair<std::string_view, std::string_view> kLibraryPatterns[] = {
    {R"(^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$)",
     R"(^([\w'+-]+\.)*[\w'+-]*[\w+-]@([A-Za-z0-9][A-Za-z0-9-]*\.)+[A-Za-z]{2,}$)"},
    {R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)", R"(^[+-]?(\d+\.?\d*|\.\d+)$)"}};

// What lies on one side of a place in a text. Dialects disagree on whether a character beyond ASCII
// is part of a word.
enum Side { kWordCharacter, kOtherAscii, kBeyondAscii, kNoCharacter };
using Sides = unsigned;
constexpr Sides kAnySide = 15;

// Writes an expression out as steps, as Thompson did, and then drops those that read nothing.
class PatternCompiler {
 public:
  PatternCompiler(Dialects dialects, Effort& effort) : dialects_(dialects), effort_(effort) {}

  Automaton Compile(const Expression& expression) {
    tells_sides_ = expression.Holds(kWordBoundary);
    const int first = Write(expression, Add({}));
    visits_.resize(steps_.size());
    family_visits_.resize(steps_.size());
    for (int state = StateAt(first, kNoCharacter); state < result_.Size(); ++state) Follow(state);
    const bool counts = std::ranges::any_of(steps_, [](auto& step) { return !step.spare.empty(); });
    return Simplified(std::move(result_), effort_,
                      counts ? std::bind_front(&PatternCompiler::DropCovered, this) : Prune());
  }

 private:
  using enum Expression::Kind;

  // Step 0 ends the match.
  struct Step {
    // A character or an assertion. Null for a fork.
    const Expression* test = nullptr;
    std::vector<int> next;
    // The copies that counted repeats make of one step share this, once they have their least.
    int family = 0;
    // For each such repeat around it, how many more rounds may follow.
    std::vector<int> spare;
  };
  struct Visit {
    int state = -1;
    int step = 0;
    Sides sides = 0;
  };

  int Add(Step step) {
    if (std::ssize(steps_) == 4 * kMaxStates) {
      throw Unenforceable("it is too long with its repeats written out: use smaller counts");
    }
    effort_.Spend(1);
    step.family = static_cast<int>(steps_.size());
    steps_.push_back(std::move(step));
    return static_cast<int>(steps_.size()) - 1;
  }

  // Returns its first step.
  int Write(const Expression& expression, int next) {
    const std::vector<Expression>& parts = expression.parts;
    if (expression.kind == kRepeat) return WriteRepeat(expression, next);
    if (expression.kind == kSequence) {
      for (size_t i = parts.size(); i > 0; --i) next = Write(parts[i - 1], next);
      return next;
    }
    if (expression.kind != kChoice) return Add({&expression, {next}});
    Step fork;
    for (const Expression& part : parts) fork.next.push_back(Write(part, next));
    return Add(std::move(fork));
  }

  int WriteRepeat(const Expression& repeat, int after) {
    const auto once = [&](int next) {
      effort_.Spend(1 + repeat.parts.front().parts.size());
      return Write(repeat.parts.front(), next);
    };
    int next = after;
    int needed = MatchesNothing(repeat.parts.front()) ? 0 : repeat.least;
    if (repeat.most) {
      const int optional = *repeat.most - needed;
      const size_t first = steps_.size();
      const int rounds = optional + std::min(needed, 1);
      for (int spare = 0; spare < rounds; ++spare) {
        const size_t begin = steps_.size();
        next = once(next);
        if (spare < optional) next = Add({.next = {next, after}});
        for (size_t step = begin; rounds > 1 && step < steps_.size(); ++step) {
          steps_[step].family = steps_[first + step - begin].family;
          steps_[step].spare.push_back(spare);
        }
      }
      --needed;
    } else {
      const int loop = Add({});
      const int body = once(loop);
      steps_[loop].next = {body, after};
      next = needed-- > 0 ? body : loop;
    }
    for (; needed > 0; --needed) next = once(next);
    return next;
  }

  // Whether the empty text matches, wherever it is.
  bool MatchesNothing(const Expression& expression) {
    effort_.Spend(1);
    const auto nothing = std::bind_front(&PatternCompiler::MatchesNothing, this);
    if (expression.kind == kSequence) return std::ranges::all_of(expression.parts, nothing);
    if (expression.kind == kRepeat && expression.least == 0) return true;
    return std::ranges::any_of(expression.parts, nothing);
  }

  // Whether all that matches from the step `other` matches from `one` too. It keeps a repeat that
  // can split a text in many ways, as (\w+\s?){1,50} can, from following them all.
  bool Covers(int one, int other) const {
    return steps_[one].family == steps_[other].family &&
           std::ranges::equal(steps_[one].spare, steps_[other].spare, std::greater_equal());
  }

  void DropCovered(std::vector<int>& states) {
    if (states.size() == 1) return;
    const auto order = [&](int state) {
      const auto [step, side] = places_[state];
      return std::tuple(steps_[step].family, side, -step);
    };
    std::ranges::sort(states, {}, order);
    std::vector<int> kept;
    for (const int state : states) {
      const bool covered = !kept.empty() && places_[kept.back()].second == places_[state].second &&
                           Covers(places_[kept.back()].first, places_[state].first);
      if (!covered) kept.push_back(state);
    }
    std::ranges::sort(kept);
    states = std::move(kept);
  }

  int StateAt(int step, Side before) {
    const auto [entry, is_new] = states_.try_emplace({step, before}, result_.Size());
    if (is_new) {
      result_.AddState(false);
      places_.emplace_back(step, before);
    }
    return entry->second;
  }

  // What may come next, if an assertion is to hold.
  Sides Allowed(Expression::Kind assertion, Side before) const {
    if (assertion == kBegin) return before == kNoCharacter ? kAnySide : 0;
    if (assertion == kEnd) return 1 << kNoCharacter;
    const Sides doubtful = dialects_ == Dialects::kAny ? kAnySide : 0;
    if (before == kBeyondAscii) return doubtful;
    return (doubtful & 1 << kBeyondAscii) |
           (before == kWordCharacter ? 1 << kOtherAscii | 1 << kNoCharacter : 1 << kWordCharacter);
  }

  void Follow(int state) {
    const auto [first, before] = places_[state];
    std::vector<std::pair<int, Sides>> pending = {{first, kAnySide}};
    while (!pending.empty()) {
      auto [index, sides] = pending.back();
      pending.pop_back();
      effort_.Spend(1);
      const Step& step = steps_[index];
      Visit& relative = family_visits_[step.family];
      if (relative.state == state && Covers(relative.step, index)) sides &= ~relative.sides;
      Visit& visit = visits_[index];
      if (visit.state != state) visit = {state, index};
      sides &= ~visit.sides;
      visit.sides |= sides;
      if (sides == 0) continue;
      relative = visit;
      if (index == 0 && (sides & 1 << kNoCharacter) != 0) result_.states[state].accepts = true;
      if (step.test != nullptr && step.test->kind == kCharacter) {
        Read(state, step, sides);
        continue;
      }
      if (step.test != nullptr) sides &= Allowed(step.test->kind, before);
      for (const int next : step.next) pending.emplace_back(next, sides);
    }
  }

  void Read(int state, const Step& step, Sides sides) {
    static const std::array by_side = {WordCharacters(), CharacterSet(0, 0x7F) & ~WordCharacters(),
                                       ~CharacterSet(0, 0x7F)};
    const CharacterSet& characters = step.test->characters;
    for (const Side side : {kWordCharacter, kOtherAscii, kBeyondAscii}) {
      if ((sides & 1 << side) == 0 || (!tells_sides_ && side != kOtherAscii)) continue;
      effort_.Spend(4 * characters.Ranges().size());
      const int target = StateAt(step.next.front(), side);
      result_.Connect(state, tells_sides_ ? characters & by_side[side] : characters, target);
    }
  }

  const Dialects dialects_;
  Effort& effort_;
  // Without \b, one character is as good as another.
  bool tells_sides_ = false;
  std::vector<Step> steps_;
  std::vector<Visit> visits_;
  // The latest to any step of each family.
  std::vector<Visit> family_visits_;
  // A state is a step, and what was read before it.
  Automaton result_;
  std::vector<std::pair<int, Side>> places_;
  std::map<std::pair<int, Side>, int> states_;
};

// In Python, $ also matches before a last newline.
void AllowLastNewline(Expression& expression) {
  for (Expression& part : expression.parts) AllowLastNewline(part);
  if (expression.kind == Expression::Kind::kEnd) expression = ParsePattern("\n?$", Dialects::kAll);
}

}  // namespace

Automaton PatternAutomaton(std::string_view pattern, Match match, Dialects dialects,
                           Effort& effort) {
  using enum Expression::Kind;
  if (pattern.size() > kMaxRegexBytes) {
    throw Unenforceable(
        fmt::format("a regular expression may have at most {} bytes", kMaxRegexBytes));
  }
  for (const auto& [theirs, ours] : kLibraryPatterns) {
    if (pattern == theirs) pattern = ours;
  }
  effort.Spend(64 * pattern.size());
  Expression expression = ParsePattern(pattern, dialects);
  if (dialects == Dialects::kAny) AllowLastNewline(expression);
  const bool looks_whole = !pattern.empty() && expression.kind != kCharacter &&
                           !expression.Holds(kBegin) && !expression.Holds(kEnd);
  if (match == Match::kAnywhere || (match == Match::kAsMeant && !looks_whole)) {
    const Expression anything = ParsePattern("[^]*", dialects);
    expression = {.parts = {anything, expression, anything}};
  }
  return ExpressionAutomaton(expression, dialects, effort);
}

Automaton ExpressionAutomaton(const Expression& expression, Dialects dialects, Effort& effort) {
  return PatternCompiler(dialects, effort).Compile(expression);
}

}  // namespace outrider::schema
