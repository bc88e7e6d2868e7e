#include "server/text/grammar/network_builder.h"

#include <cpp/grammar_functor.h>

#include <boost/unordered/unordered_flat_map.hpp>
#include <map>
#include <optional>
#include <utility>

#include "outrider/error.h"
#include "server/text/grammar/checkpoint.h"
#include "server/text/grammar/grammar_spec.h"

namespace outrider::grammar {
namespace {

// XGrammar leaves each rule as a choice of sequences, or as free text with tags.
class NetworkBuilder {
 public:
  explicit NetworkBuilder(const xgrammar::Grammar& grammar)
      : grammar_(*grammar.operator->()),
        starts_(grammar_.NumRules(), Network::kNoRule),
        uses_(grammar_.NumRules()) {}

  Network Build() {
    for (int rule = 0; rule < grammar_.NumRules(); ++rule) CountUses(Body(rule));
    AddCall(Network::kStart, grammar_.GetRootRuleId(), Network::kReturn);
    while (!unwritten_.empty()) {
      const auto [rule, start] = unwritten_.back();
      unwritten_.pop_back();
      WriteRule(Body(rule), start);
    }
    return Network(std::move(states_));
  }

 private:
  using Expr = xgrammar::Grammar::Impl::GrammarExpr;
  using Type = xgrammar::Grammar::Impl::GrammarExprType;
  using Parts = xgrammar::GrammarFSMBuilder;

  Expr At(int expr) const { return grammar_.GetGrammarExpr(expr); }
  Expr Body(int rule) const { return At(grammar_.GetRule(rule).body_expr_id); }
  bool IsUnlimitedRule(const Expr& expr) const {
    return expr.type == Type::kRuleRef && grammar_.GetRule(expr[0]).max_chars < 0;
  }

  void CountUses(const Expr& expr) {
    Checkpoint(1);
    if (expr.type == Type::kRuleRef || expr.type == Type::kRepeat) ++uses_[expr[0]];
    if (expr.type != Type::kChoices && expr.type != Type::kSequence) return;
    for (const int part : expr) CountUses(At(part));
  }

  int AddState() {
    Checkpoint(4);
    if (states_.size() == kMaxByteStates) throw Error(kTooLargeWrittenOut);
    states_.emplace_back();
    return static_cast<int>(states_.size()) - 1;
  }

  int StartOf(int rule) {
    if (starts_[rule] == Network::kNoRule)
      unwritten_.emplace_back(rule, starts_[rule] = AddState());
    return starts_[rule];
  }

  void AddJump(int from, int to) { states_[from].calls.push_back({Network::kNoRule, to}); }

  void AddCall(int from, int rule, int to, int least = 1, int most = 1) {
    const int limit = grammar_.GetRule(rule).max_chars;
    const int start = StartOf(rule);
    states_[from].calls.push_back({start, to, limit < 0 ? kUnlimited : limit, least, most});
  }

  void WriteRule(const Expr& body, int start) {
    if (body.type == Type::kTagDispatch) return WriteFreeText(body, start);
    if (body.type != Type::kChoices) throw Error("it has a kind of rule that is not supported");
    for (const int choice : body) {
      const Expr sequence = At(choice);
      Checkpoint(1 + sequence.size());
      if (sequence.size() == 0) {
        AddJump(start, Network::kReturn);
      } else if (const Expr only = At(sequence[0]); sequence.size() == 1 && IsUnlimitedRule(only) &&
                                                    uses_[only[0]] == 1 &&
                                                    Body(only[0]).type == Type::kChoices) {
        // The branches of an anyOf then share their beginnings.
        unwritten_.emplace_back(only[0], start);
      } else {
        WriteSequence(sequence, start);
      }
    }
  }

  void WriteSequence(const Expr& sequence, int state) {
    int size = sequence.size();
    int end = Network::kReturn;
    // A last rule after a character needs no call. So an automaton's rules become its states again.
    if (const Expr last = At(sequence[size - 1]); size > 1 && IsUnlimitedRule(last)) {
      const Expr before = At(sequence[size - 2]);
      if (before.type == Type::kCharacterClass ||
          (before.type == Type::kByteString && before.size() > 0)) {
        end = StartOf(last[0]);
        --size;
      }
    }
    for (int i = 0; i < size; ++i) {
      const Expr element = At(sequence[i]);
      const bool is_last = i + 1 == size;
      if (element.type == Type::kByteString && element.size() > 0) {
        for (int j = 0; j + 1 < element.size(); ++j) state = After(state, element[j]);
        const auto byte = static_cast<uint8_t>(element[element.size() - 1]);
        if (is_last) return states_[state].edges.push_back({byte, byte, end});
        state = After(state, byte);
      } else {
        const int next = is_last ? end : AddState();
        WriteElement(element, state, next);
        state = next;
      }
    }
  }

  // Literals that begin alike share their states.
  int After(int state, uint8_t byte) {
    const auto [entry, is_new] = children_.try_emplace({state, byte});
    if (is_new) {
      entry->second = AddState();
      states_[state].edges.push_back({byte, byte, entry->second});
    }
    return entry->second;
  }

  void WriteElement(const Expr& element, int from, int to) {
    if (element.type == Type::kRuleRef) return AddCall(from, element[0], to);
    if (element.type == Type::kCharacterClass) return WriteClass(element, from, to);
    const int own = AddState();
    AddJump(from, own);
    if (element.type == Type::kRepeat) {
      return AddCall(own, element[0], to, element[1], element[2] < 0 ? kUnlimited : element[2]);
    }
    if (element.type == Type::kCharacterClassStar) {
      WriteClass(element, own, own);
    } else if (element.size() > 0) {
      throw Error("it has a kind of expression that is not supported");
    }
    AddJump(own, to);
  }

  void WriteClass(Expr characters, int from, int to) {
    characters.type = Type::kCharacterClass;
    const auto [entry, is_new] =
        classes_.try_emplace(std::vector(characters.begin(), characters.end()));
    if (is_new) entry->second = Parts::CharacterClass(characters);
    const xgrammar::FSMWithStartEnd& bytes = entry->second.value();
    Copy(bytes, {{bytes.GetStart(), from}, {bytes.GetEnds().front(), to}});
  }

  void WriteFreeText(const Expr& body, int start) {
    const xgrammar::FSMWithStartEnd text =
        Parts::TagDispatch(grammar_.GetTagDispatch(body)).value();
    const std::vector<int> names = Copy(text, {{text.GetStart(), start}});
    for (const int end : text.GetEnds()) AddJump(names[end], Network::kReturn);
  }

  // Returns what each state became. All but those `given` are new.
  std::vector<int> Copy(const xgrammar::FSMWithStartEnd& part,
                        std::initializer_list<std::pair<int, int>> given) {
    std::vector<int> names(part.NumStates(), -1);
    for (const auto& [theirs, ours] : given) names[theirs] = ours;
    for (int& name : names) {
      if (name < 0) name = AddState();
    }
    for (int state = 0; state < part.NumStates(); ++state) {
      for (const xgrammar::FSMEdge& edge : part.GetFsm().GetEdges(state)) {
        Checkpoint(1);
        if (edge.IsRuleRef()) {
          AddCall(names[state], edge.GetRefRuleId(), names[edge.target]);
        } else if (edge.IsCharRange()) {
          states_[names[state]].edges.push_back(
              {static_cast<uint8_t>(edge.min), static_cast<uint8_t>(edge.max), names[edge.target]});
        } else {
          throw Error("it has a kind of edge that is not supported");
        }
      }
    }
    return names;
  }

  const xgrammar::Grammar::Impl& grammar_;
  std::vector<Network::Draft> states_{Network::kStart + 1};
  // For each rule.
  std::vector<int> starts_;
  std::vector<int> uses_;
  // Rules, and the states that they begin at.
  std::vector<std::pair<int, int>> unwritten_;
  boost::unordered_flat_map<std::pair<int, uint8_t>, int> children_;
  std::map<std::vector<int>, std::optional<xgrammar::FSMWithStartEnd>> classes_;
};

}  // namespace

Network BuildNetwork(const xgrammar::Grammar& grammar) { return NetworkBuilder(grammar).Build(); }

}  // namespace outrider::grammar
