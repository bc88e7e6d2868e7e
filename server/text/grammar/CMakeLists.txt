include(xgrammar.cmake)

outrider_add_library(outrider_grammar
  SOURCES
    compile_queue.cc
    grammar_builder.cc
    grammar_compiler.cc
    patterns.cc
    schema_choices.cc
    schema_document.cc
    schema_rewriter.cc
    schema_scalars.cc
    schema_strings.cc
    xgrammar_constraint.cc
  LINK outrider_tokenizer xgrammar Boost::json spdlog::spdlog)
