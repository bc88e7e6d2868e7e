add_subdirectory(chat_template)
add_subdirectory(tokenizer)

outrider_add_test(generation_test
  SOURCES generation/answer_decoder_test.cc generation/stop_strings_test.cc
  LINK outrider_generation)

outrider_add_test(http_test SOURCES http/http_server_test.cc LINK outrider_http)

outrider_add_test(openai_test
  SOURCES openai/api_test.cc openai/completion_request_test.cc
  LINK outrider_http outrider_openai)

outrider_add_test(command_line_test
  SOURCES cli/command_line_test.cc LINK outrider_assembly outrider_command_line)
