include(xgrammar.cmake)

outrider_add_library(outrider_grammar
  SOURCES
    automaton.cc
    character_set.cc
    compile_queue.cc
    grammar_builder.cc
    grammar_compiler.cc
    pattern_parser.cc
    patterns.cc
    rules.cc
    schema_choices.cc
    schema_conditions.cc
    schema_document.cc
    schema_formats.cc
    schema_numbers.cc
    schema_rewriter.cc
    schema_sets.cc
    schema_strings.cc
    schema_values.cc
    xgrammar_constraint.cc
  LINK outrider_tokenizer xgrammar Boost::json PkgConfig::Utf8proc spdlog::spdlog)
