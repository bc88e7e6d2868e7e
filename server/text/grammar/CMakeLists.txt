include(xgrammar.cmake)

outrider_add_library(outrider_grammar
  SOURCES
    automaton.cc
    character_set.cc
    checkpoint.cc
    compile_queue.cc
    ebnf/gbnf_parser.cc
    ebnf/lark_parser.cc
    ebnf/left_recursion.cc
    ebnf/normal_form.cc
    ebnf/parser.cc
    ebnf/rewriter.cc
    ebnf/scanner.cc
    grammar_builder.cc
    grammar_cache.cc
    grammar_compiler.cc
    matcher.cc
    network.cc
    network_builder.cc
    pattern_parser.cc
    patterns.cc
    recognizer.cc
    rules.cc
    schema_choices.cc
    schema_conditions.cc
    schema_document.cc
    schema_formats.cc
    schema_numbers.cc
    schema_rewriter.cc
    schema_sets.cc
    schema_strings.cc
    schema_tags.cc
    schema_values.cc
    token_tries.cc
  LINK outrider_calls outrider_tokenizer Boost::json PkgConfig::Utf8proc spdlog::spdlog)
target_link_libraries(outrider_grammar PRIVATE xgrammar)
