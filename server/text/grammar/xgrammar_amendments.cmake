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

# Nothing else can stop it. Every pass goes through one of these for each part of a grammar.
amend(support/logging.h "namespace xgrammar {" "namespace xgrammar { void Checkpoint();")
function(add_checkpoint file signature)
  amend(${file} "${signature} {" "${signature} { Checkpoint();")
endfunction()
add_checkpoint(json_schema_converter.cc "::ComputeCacheKey(const picojson::value& schema)")
add_checkpoint(grammar_builder.cc "::AddGrammarExpr(const GrammarExpr& grammar_expr)")
add_checkpoint(grammar_printer.cc "::PrintGrammarExpr(const GrammarExpr& grammar_expr)")
add_checkpoint(grammar_parser.cc "EBNFLexer::Impl::NextToken()")

# It keeps every word of a grammar's text, at some hundreds of bytes each.
amend(grammar_parser.cc
  "auto token = NextToken();"
  [[auto token = NextToken();
    if (tokens.size() > 2000000)
      LogFatalImpl("", 0, "it is too large with its counts written out: use smaller ones");]])
