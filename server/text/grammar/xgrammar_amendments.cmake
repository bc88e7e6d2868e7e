# Changes to XGrammar's unpacked source, each with the fault that it mends.

function(amend file old new)
  file(READ ${xgrammar}/cpp/${file} text)
  string(FIND "${text}" "${old}" place)
  if(place EQUAL -1)
    message(FATAL_ERROR "XGrammar's ${file} lacks the text to amend: ${old}")
  endif()
  string(REPLACE "${old}" "${new}" text "${text}")
  file(WRITE ${xgrammar}/cpp/${file} "${text}")
endfunction()

# Overlong forms and surrogates are not UTF-8, and would decode to more characters than counted.
amend(fsm_builder.h "= 0xC080;" "= 0xC280;")
amend(fsm_builder.h "= 0xE08080;" "= 0xE0A080;")
amend(fsm_builder.h "= 0xF0808080;" "= 0xF0908080;")
amend(fsm_builder.cc
  [[// Ensure max and min are valid unicode value.]]
  [[if (min <= 0xED9FBF && max >= 0xEE8080) {
      AddPackedUTF8RangeEdges(fsm, from, to, min, 0xED9FBF);
      return AddPackedUTF8RangeEdges(fsm, from, to, 0xEE8080, max);
    }]])

# Forced text is sought at every step, and a grammar may force it without end.
amend(grammar_matcher.cc
  [[while (can_find_next_char) {]] [[while (can_find_next_char && num_accepted_chars < 64) {]])

# Its max_chars lets a text reach a place from which it cannot end in time, such as half an escape.
# So each state learns how many characters it needs, and the most that any later state does. That
# is exact for rules that refer to others only at their ends, as those of an automaton do.
amend(grammar_impl.h
  "bool optimized = false;"
  "bool optimized = false; std::vector<int32_t> chars_needed, most_chars_needed;")
amend(grammar_functor.cc
  "class GrammarOptimizerImpl {"
  [=[static void CountNeededChars(Grammar::Impl& grammar) {
    const int size = grammar.complete_fsm.NumStates();
    std::vector<std::vector<std::pair<int, bool>>> sources(size);
    for (int state = 0; state < size; ++state) {
      for (const auto& edge : grammar.complete_fsm.GetEdges(state)) {
        const int target = edge.IsRuleRef()
            ? grammar.per_rule_fsms[edge.GetRefRuleId()]->GetFsm().GetStart() : edge.target;
        sources[target].emplace_back(state, edge.IsCharRange() && (edge.min & 0xC0) != 0x80);
      }
    }
    std::deque<std::pair<int, int>> pending;
    for (const auto& fsm : grammar.per_rule_fsms) {
      for (int state : fsm->GetFsm().GetEnds()) pending.emplace_back(state, 0);
    }
    std::vector<int> by_need;
    grammar.chars_needed.assign(size, -1);
    while (!pending.empty()) {
      const auto [state, need] = pending.front();
      pending.pop_front();
      if (grammar.chars_needed[state] >= 0) continue;
      grammar.chars_needed[by_need.emplace_back(state)] = need;
      for (const auto& [source, counts] : sources[state]) {
        pending.emplace(counts ? pending.end() : pending.begin(), source, need + counts);
      }
    }
    grammar.most_chars_needed.assign(size, -1);
    for (int state : by_need) pending.emplace_back(state, grammar.chars_needed[state]);
    while (!pending.empty()) {
      const auto [state, need] = pending.back();
      pending.pop_back();
      if (grammar.most_chars_needed[state] >= 0) continue;
      grammar.most_chars_needed[state] = need;
      for (const auto& source : sources[state]) pending.emplace_back(source.first, need);
    }
  }
  class GrammarOptimizerImpl {]=])
amend(grammar_functor.cc
  "GrammarFSMBuilder::Apply(&result);"
  "GrammarFSMBuilder::Apply(&result); CountNeededChars(*result.ImplPtr());")
amend(earley_parser.cc
  "ch < edge.min || ch > edge.max) {"
  [=[ch < edge.min || ch > edge.max || (state.char_budget_deadline >= 0 &&
      GetCurrentCharIndex() + grammar_->chars_needed[edge.target] > state.char_budget_deadline)) {]=])
amend(grammar_matcher.cc
  "if (remaining_chars <= tokenizer_info_.ImplPtr()->GetMaxTokenChars()) {"
  [=[const int32_t reserve = grammar_->most_chars_needed[state.element_id];
     if (remaining_chars - reserve <= tokenizer_info_.ImplPtr()->GetMaxTokenChars()) {]=])
amend(grammar_matcher.cc "std::max(remaining_chars, 0));" "std::max(remaining_chars, 0), reserve);")
amend(grammar_matcher.cc
  "adaptive_token_mask, int32_t remaining_chars"
  "adaptive_token_mask, int32_t remaining_chars, int32_t reserve")
amend(grammar_matcher.cc "[index] <= remaining_chars" "[index] + reserve <= remaining_chars")

# Where two rules with a max_chars share an inner one, the longer would let the shorter end late.
amend(earley_parser.cc
  "if (ref_id != state.rule_id) {"
  [=[if (ref_id != state.rule_id || (parent_state.char_budget_deadline >= 0 &&
      GetCurrentCharIndex() > parent_state.char_budget_deadline)) {]=])

# Near the end of a max_chars, it would parse every token that is plainly too long, and parse again
# those that it has rejected.
amend(grammar_matcher.cc
  "} else {\n          tokens_to_check.push_back(index);"
  "} else if (token_char_counts[index] <= remaining_chars) { tokens_to_check.push_back(index);")
amend(grammar_matcher.cc
  "byte_rejected_tokens.push_back(index);"
  "if (has_token_edges_) byte_rejected_tokens.push_back(index);")

# CompileQueue caches whole grammars, and forgets failures.
amend(grammar_compiler.cc
  [[return grammar_level_cache_.Get(GrammarKey{grammar.ToString(), grammar->GetRootRule().name});]]
  [[return no_cache_compiler_.CompileGrammar(grammar);]])

# Nothing else can stop a compilation.
amend(grammar_compiler.cc
  [=[auto add_adaptive_token_mask = [&](const ParserState& state, bool is_root_rule) {]=]
  [=[const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
     auto add_adaptive_token_mask = [&](const ParserState& state, bool is_root_rule) {
       if (std::chrono::steady_clock::now() > deadline) return;]=])
amend(grammar_compiler.cc
  "thread_pool->Join();\n  }"
  [[thread_pool->Join(); }
    if (std::chrono::steady_clock::now() > deadline)
      XGRAMMAR_LOG(FATAL) << "it takes more than 60 seconds to compile";]])
