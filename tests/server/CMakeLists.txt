add_subdirectory(chat_template)
add_subdirectory(tokenizer)

outrider_add_test(generation_test
  SOURCES generation/answer_decoder_test.cc generation/stop_strings_test.cc
  LINK outrider_generation)

outrider_add_test(http_test SOURCES http/http_server_test.cc LINK outrider_http)

outrider_add_test(openai_test
  SOURCES openai/api_test.cc openai/completion_request_test.cc
  LINK outrider_http outrider_openai)

outrider_add_test(command_line_test SOURCES cli/command_line_test.cc LINK outrider_command_line)
add_dependencies(command_line_test outrider_draft_model outrider_ngram)
target_compile_definitions(command_line_test PRIVATE
  DRAFT_MODEL_PLUGIN="$<TARGET_FILE:outrider_draft_model>"
  NGRAM_PLUGIN="$<TARGET_FILE:outrider_ngram>")
