#include "server/text/grammar/rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cctype>
#include <set>

#include "core/engine/random_seed.h"
#include "server/text/grammar/checkpoint.h"
#include "server/text/grammar/patterns.h"
#include "server/text/json.h"

namespace outrider::schema {

struct Rules::Spelling {
  // Whether it is inside a JSON string.
  bool escapes;
  // What an accepting state writes last.
  std::string_view ending;
  // Whether the matcher may count its runs, which it cannot within a length that it counts too.
  bool counts_runs = true;
};

namespace {

// A most length may add this many states. Beyond, the matcher counts characters.
constexpr int kLongestChain = 64;
// Keeping tags out of a text copies each of its states for each letter of theirs.
constexpr int kMostStatesBesideTags = 128;

constexpr std::u32string_view kEscaped = U"\"\\\b\f\n\r\t";
constexpr std::u32string_view kEscapeLetters = U"\"\\bfnrt";

const CharacterSet& Unescaped() {
  static const CharacterSet set = ~(CharacterSet(0, 0x1F) | CharacterSet::Of(kEscaped));
  return set;
}

// Begins a constant that stands for a rule. No client can know it.
const std::string& Placeholder() {
  static const std::string text = fmt::format("rule{:x}", RandomSeed());
  return text;
}

// The ways to write one of these characters.
std::vector<std::string> WaysToWrite(const CharacterSet& characters, bool escapes) {
  std::vector<std::string> ways;
  const CharacterSet plain = escapes ? characters & Unescaped() : characters;
  if (!plain.Ranges().empty()) ways.push_back(ClassOf(plain));
  std::u32string letters;
  for (size_t i = 0; escapes && i < kEscaped.size(); ++i) {
    if (characters.Contains(kEscaped[i])) letters += kEscapeLetters[i];
  }
  if (!letters.empty()) ways.push_back(R"("\\" )" + ClassOf(CharacterSet::Of(letters)));
  return ways;
}

// The characters that lead to each target.
using Moves = std::map<int, CharacterSet>;

Moves ByTarget(const Automaton::State& state) {
  std::map<int, std::vector<CharacterSet::Range>> ranges;
  for (const auto& [target, first, last] : state.edges) ranges[target].push_back({first, last});
  Moves sets;
  for (auto& [target, some] : ranges) sets.emplace(target, std::move(some));
  return sets;
}

// The bytes of each range beyond ASCII take further states.
int64_t CostOf(const Automaton::State& state) {
  const auto beyond_ascii = [](const Automaton::Edge& edge) { return edge.last > 0x7F; };
  return 1 + std::ranges::count_if(state.edges, beyond_ascii) / 4;
}

int64_t ShortestText(const Automaton& automaton) {
  const std::vector<int> depths = automaton.LeastDepths();
  int shortest = automaton.Size();
  for (int state = 0; state < automaton.Size(); ++state) {
    if (automaton.states[state].accepts) shortest = std::min(shortest, depths[state]);
  }
  return shortest;
}

// The one state that leads to each, or else -1, as for the start.
std::vector<int> OnlySources(const Automaton& automaton) {
  constexpr int kNoneYet = -2;
  std::vector<int> sources(automaton.Size(), kNoneYet);
  sources[0] = -1;
  for (int state = 0; state < automaton.Size(); ++state) {
    for (const Automaton::Edge& edge : automaton.states[state].edges) {
      int& source = sources[edge.target];
      source = source == kNoneYet || source == state ? state : -1;
    }
  }
  return sources;
}

// If it ends in a long run of one class, as .{1,500} does, that becomes a loop. Returns the most
// length that must then hold.
std::optional<int64_t> FoldLastRun(Automaton& automaton, Effort& effort) {
  const std::optional<std::vector<int>> depths = automaton.MostDepths();
  if (!depths) return std::nullopt;
  const std::vector<int> least_depths = automaton.LeastDepths();
  const auto last = static_cast<int>(std::ranges::max_element(*depths) - depths->begin());
  const std::vector<int> sources = OnlySources(automaton);
  const auto continues_run = [&](int target) {
    if (sources[target] < 0) return false;
    const Automaton::State& source = automaton.states[sources[target]];
    std::vector<Automaton::Edge> run = automaton.states[sources[last]].edges;
    for (Automaton::Edge& edge : run) edge.target = target;
    return source.accepts && source.edges == run;
  };
  int first = last;
  while (continues_run(first)) first = sources[first];
  if ((*depths)[last] - (*depths)[first] <= kLongestChain ||
      least_depths[first] != (*depths)[first]) {
    return std::nullopt;
  }
  for (Automaton::Edge& edge : automaton.states[first].edges) edge.target = first;
  automaton = Simplified(std::move(automaton), effort);
  return (*depths)[last];
}

void FoldLastRunInto(std::optional<int64_t>& most, Automaton& automaton, Effort& effort) {
  if (const std::optional<int64_t> longest = FoldLastRun(automaton, effort)) {
    most = std::min(most.value_or(*longest), *longest);
  }
}

bool HasText(const Automaton& automaton, std::optional<int64_t> most) {
  return !automaton.IsEmpty() && ShortestText(automaton) <= most.value_or(automaton.Size());
}

// From one state, up to `most` of `characters` lead to the state `end`.
struct Run {
  CharacterSet characters;
  int most;
  int end;
};

// Finds the long chains that a repeat such as .{0,500} makes, in which every state has the same
// other moves. Returns them by their first states, and adds their inner ones to `inner`.
std::map<int, Run> FindRuns(const Automaton& automaton, const std::vector<Moves>& moves,
                            std::set<int>& inner) {
  const std::vector<int> sources = OnlySources(automaton);
  std::map<int, Run> runs;
  for (int end = 0; end < automaton.Size(); ++end) {
    if (sources[end] < 0) continue;
    const CharacterSet& characters = moves[sources[end]].at(end);
    const auto continues_run = [&](int target) {
      const int source = sources[target];
      if (source < 0 || moves[source].size() != moves[end].size() + 1) return false;
      Moves expected = moves[end];
      expected[target] = characters;
      return moves[source] == expected &&
             automaton.states[source].accepts == automaton.states[end].accepts;
    };
    std::vector<int> chain = {end};
    while (continues_run(chain.back())) chain.push_back(sources[chain.back()]);
    const int most = static_cast<int>(chain.size()) - 1;
    if (most <= kLongestChain) continue;
    runs[chain.back()] = {characters, most, end};
    inner.insert(chain.begin() + 1, chain.end() - 1);
  }
  return runs;
}

// Takes the texts of over `most` characters out. Returns false if the matcher is to do that.
bool LimitLength(Automaton& automaton, int64_t most, Effort& effort) {
  const std::optional<std::vector<int>> depths = automaton.MostDepths();
  if (depths && std::ranges::max(*depths) <= most) return true;
  const int64_t shortest = ShortestText(automaton);
  // The matcher counts an escape as two characters, which must leave a text.
  bool countable = 2 * shortest <= most;
  if (!countable) {
    const Automaton plain = Intersection(automaton, OfLengths(Unescaped(), 0, {}), effort);
    countable = !plain.IsEmpty() && ShortestText(plain) <= most;
  }
  const int64_t spare = most - shortest;
  const bool far = spare > kLongestChain || spare * automaton.Size() > kMaxStates / 4;
  if (countable && far) return false;
  Automaton limited = Intersection(automaton, OfLengths(CharacterSet::All(), 0, most), effort);
  if (countable && limited.Size() > automaton.Size() + kLongestChain) return false;
  automaton = std::move(limited);
  return true;
}

}  // namespace

std::string Rules::NewName(int64_t states) {
  states_ += states;
  if (states_ > kMaxStates) {
    throw Unenforceable(
        fmt::format("a grammar may have {} states: use smaller counts", kMaxStates));
  }
  return fmt::format("part_{}", ++names_);
}

std::string Rules::Shared(const std::string& body, int64_t states) {
  std::string& name = known_[body];
  if (name.empty()) {
    name = NewName(states);
    definitions_ += fmt::format("\n{} ::= {}", name, boost::replace_all_copy(body, kItself, name));
  }
  return name;
}

std::string Rules::Add(const std::string& body) { return Shared(body, 1); }

std::string Rules::States(const Automaton& automaton, const Spelling& spelling) {
  std::vector<Moves> moves;
  for (const Automaton::State& state : automaton.states) {
    effort_.Spend(8 * state.edges.size());
    moves.push_back(ByTarget(state));
  }
  std::set<int> unwritten;
  std::map<int, Run> runs;
  if (spelling.counts_runs) runs = FindRuns(automaton, moves, unwritten);
  for (const auto& [first, run] : runs) moves[first] = {{run.end, run.characters}};

  std::vector<std::vector<int>> sources(automaton.Size());
  std::vector<int> unnamed_targets(automaton.Size());
  std::vector<int> ready;
  for (int state = 0; state < automaton.Size(); ++state) {
    if (unwritten.contains(state)) continue;
    for (const auto& [target, characters] : moves[state]) {
      if (target == state) continue;
      sources[target].push_back(state);
      ++unnamed_targets[state];
    }
    if (unnamed_targets[state] == 0) ready.push_back(state);
  }
  std::vector<std::string> names(automaton.Size());
  const auto body = [&](int state) {
    Checkpoint(16 * automaton.states[state].edges.size());
    std::vector<std::string> options;
    if (automaton.states[state].accepts) options.emplace_back(spelling.ending);
    for (const auto& [target, characters] : moves[state]) {
      std::string name = names[target];
      if (name.empty()) name = target == state ? std::string(kItself) : std::to_string(target);
      const std::vector<std::string> ways = WaysToWrite(characters, spelling.escapes);
      if (runs.contains(state)) return Counted(Loop(ways), runs[state].most) + " " + name;
      for (const std::string& way : ways) options.push_back(fmt::format("{} {}", way, name));
    }
    return fmt::format("{}", fmt::join(options, " | "));
  };

  // A state that leads to no cycle but loops is known by its body, so endings are shared.
  for (size_t next = 0; next < ready.size(); ++next) {
    const Automaton::State& state = automaton.states[ready[next]];
    names[ready[next]] = Shared(body(ready[next]), CostOf(state));
    for (const int source : sources[ready[next]]) {
      if (--unnamed_targets[source] == 0) ready.push_back(source);
    }
  }
  std::vector<int> rest;
  std::string bodies;
  for (int state = 0; state < automaton.Size(); ++state) {
    if (names[state].empty() && !unwritten.contains(state))
      bodies += fmt::format("{}: {}\n", rest.emplace_back(state), body(state));
  }
  if (rest.empty()) return names[0];
  std::string& first = known_[bodies];
  if (!first.empty()) return first;
  for (const int state : rest) {
    names[state] = NewName(CostOf(automaton.states[state]));
  }
  for (const int state : rest) {
    const std::string text = body(state);
    definitions_ += fmt::format("\n{} ::= {}", names[state], text);
  }
  return first = names[0];
}

std::string Rules::Loop(const std::vector<std::string>& ways) {
  std::string body = R"("")";
  for (const std::string& way : ways) body += fmt::format(" | {} {}", way, kItself);
  return Shared(body, 1);
}

std::string Rules::Counted(const std::string& rule, int64_t most) {
  std::string name = fmt::format("{}_within_{}", rule, most);
  if (known_.emplace(name, name).second) {
    definitions_ += fmt::format("\n{}[max_chars={}] ::= {}", name, most, rule);
  }
  return name;
}

std::string Rules::Text(Automaton texts) {
  const std::optional<int64_t> most = FoldLastRun(texts, effort_);
  const std::string first = States(texts, {false, R"("")"});
  return most ? Counted(first, *most) : first;
}

std::string Rules::Number(const Automaton& texts) { return States(texts, {false, R"("")"}); }

std::optional<std::string> Rules::String(const Automaton& contents, std::optional<int64_t> most) {
  static const Automaton writable = OfLengths(Unescaped() | CharacterSet::Of(kEscaped), 0, {});
  Automaton written = Intersection(contents, writable, effort_);
  if (!HasText(written, most)) return {};
  FoldLastRunInto(most, written, effort_);
  if (!most || LimitLength(written, *most, effort_)) {
    return Add(R"("\"" )" + States(written, {true, R"("\"")"}));
  }
  const std::string first = States(written, {true, R"("")", false});
  return Add(fmt::format(R"("\"" {} "\"")", Counted(first, *most)));
}

std::optional<std::string> Rules::BareString(Automaton contents, std::optional<int64_t> most,
                                             const Automaton& barred) {
  if (!HasText(contents, most)) return {};
  FoldLastRunInto(most, contents, effort_);
  if (contents.Size() > kMostStatesBesideTags) {
    Automaton tagless = Intersection(contents, OfLengths(~CharacterSet('<', '<'), 0, {}), effort_);
    if (HasText(tagless, most)) contents = std::move(tagless);
  }
  contents = Difference(contents, barred, effort_);
  if (!HasText(contents, most)) return {};
  if (!most || LimitLength(contents, *most, effort_)) return States(contents, {false, R"("")"});
  return Counted(States(contents, {false, R"("")", false}), *most);
}

boost::json::value Rules::Reference(std::string_view name) {
  return boost::json::object{{"const", Placeholder() + std::string(name)}};
}

std::string Rules::NameIn(const boost::json::value& reference) {
  return std::string(reference.at("const").as_string().subview(Placeholder().size()));
}

std::string Rules::Complete(std::string_view ebnf) const {
  if (ebnf.size() + definitions_.size() > kMaxRuleBytes) throw Error(kTooLargeWrittenOut);
  const std::string opening = R"("\")" + Placeholder();
  constexpr std::string_view kClosing = R"(\"")";
  std::string result;
  for (size_t at = 0; (at = ebnf.find(opening)) != std::string_view::npos;) {
    result += ebnf.substr(0, at);
    ebnf.remove_prefix(at + opening.size());
    result += ebnf.substr(0, ebnf.find(kClosing));
    ebnf.remove_prefix(ebnf.find(kClosing) + kClosing.size());
  }
  return result.append(ebnf).append(definitions_);
}

std::string ClassOf(const CharacterSet& characters) {
  const auto spell = [](char32_t code) {
    return code < 0x80 && std::isalnum(static_cast<int>(code)) != 0
               ? std::string(1, static_cast<char>(code))
               : fmt::format("\\U{:08x}", static_cast<uint32_t>(code));
  };
  std::string text;
  for (const auto [first, last] : characters.Ranges()) {
    text += first == last ? spell(first) : spell(first) + "-" + spell(last);
  }
  return "[" + text + "]";
}

// JSON's escapes are EBNF's too.
std::string Literal(std::string_view text) { return JsonString(text); }

std::string RegexGrammar(std::string_view regex) {
  Rules rules;
  Automaton texts = PatternAutomaton(regex, Match::kWhole, Dialects::kAll, rules.GetEffort());
  if (texts.IsEmpty()) throw Error("no text matches it");
  return rules.Complete("root ::= " + rules.Text(std::move(texts)));
}

}  // namespace outrider::schema
