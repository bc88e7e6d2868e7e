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

# Its fallback for a pattern could write a bare quote into a JSON string.
amend(json_schema_converter.cc
  [[return AddSubGrammar(Grammar::FromEBNF(RegexToEBNF(regex)));]]
  [[Grammar expanded = Grammar::FromEBNF(RegexToEBNF(regex));
    if (json_string) XGRAMMAR_LOG(FATAL) << "the pattern " << regex << " is too complex, "
        << "or needs a quote, a backslash or a control character";
    return AddSubGrammar(expanded);]])

# A range with no number in it would be written as nothing at all.
amend(json_schema_converter.cc
  [[bool can_use_fsm = !force_cfg_expansion;]]
  [[if (regex == "^()$" && !json_string) XGRAMMAR_LOG(FATAL) << "a range holds no number with six decimals";
    bool can_use_fsm = !force_cfg_expansion;]])

# An escape could spell a listed key again, with a value of another type.
amend(json_schema_converter.cc
  [[choices.push_back(Sequence({ByteString("\\"), RuleRef(kBasicEscape), RuleRef(kBasicStringSub)}));]]
  "")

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

# A pattern's repeat that is not written out fails in the cache of rules.
amend(fsm_builder.cc "kLargeRepeatThreshold = 128;" "kLargeRepeatThreshold = 1 << 20;")

# Forced text is sought at every step, and a grammar may force it without end.
amend(grammar_matcher.cc
  [[while (can_find_next_char) {]] [[while (can_find_next_char && num_accepted_chars < 64) {]])

# Near the end of a string's max_chars, it would parse every token that is plainly too long.
amend(grammar_matcher.cc "} else {\n          tokens_to_check.push_back(index);" "} else {")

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
