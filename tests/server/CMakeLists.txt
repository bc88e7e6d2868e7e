add_subdirectory(bench)
add_subdirectory(chat_template)
add_subdirectory(cli)
add_subdirectory(grammar)
add_subdirectory(tokenizer)

outrider_add_test(generation_test
  SOURCES
    generation/answer_decoder_test.cc
    generation/message_parser_test.cc
    generation/stop_strings_test.cc
  LINK outrider_generation)

outrider_add_test(http_test SOURCES http/http_server_test.cc LINK outrider_http)

outrider_add_test(openai_test
  SOURCES openai/completion_request_test.cc openai/random_requests_test.cc openai/tools_test.cc
  LINK outrider_openai)
target_compile_definitions(openai_test PRIVATE
  TEMPLATES="${CMAKE_CURRENT_SOURCE_DIR}/chat_template/templates")

outrider_add_test(service_test
  SOURCES grammar/compile_queue_test.cc service/service_test.cc LINK outrider_service)

outrider_add_plugin(faulty DIRECTORY ${PROJECT_BINARY_DIR}/tests/libraries
  PROTO end_to_end/faulty.proto SOURCES end_to_end/faulty_plugin.cc)
