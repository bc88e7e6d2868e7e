outrider_add_test(command_line_test
  SOURCES
    command_line_test.cc config_file_test.cc flags_page_test.cc kv_flags_test.cc log_flags_test.cc
    property_test.cc quantization_flags_test.cc secrets_test.cc speculation_flags_test.cc
  LINK outrider_assembly outrider_flags)
target_compile_definitions(command_line_test PRIVATE DOCS_FOLDER="${PROJECT_SOURCE_DIR}/docs")
