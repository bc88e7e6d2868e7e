outrider_add_library(outrider_chat_template
  SOURCES
    access.cc call.cc chat_template.cc evaluator.cc expression_parser.cc formatting.cc functions.cc
    is_tests.cc lexer.cc methods.cc model_files.cc operators.cc parser.cc printing.cc
    scalar_filters.cc sequence_filters.cc string_methods.cc text.cc value.cc
  LINK outrider_checkpoint outrider_json outrider_tokenizer PkgConfig::Utf8proc)
