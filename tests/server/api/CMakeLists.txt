outrider_add_test(http_test SOURCES http/http_server_test.cc LINK outrider_http)

outrider_add_test(openai_test
  SOURCES
    openai/chats_test.cc openai/completion_request_test.cc openai/random_requests_test.cc
    openai/tools_test.cc
  LINK outrider_openai)
target_compile_definitions(openai_test PRIVATE
  CHAT_TEMPLATES="${CMAKE_CURRENT_SOURCE_DIR}/openai/templates"
  TEMPLATES="${PROJECT_SOURCE_DIR}/tests/server/text/chat_template/templates")

outrider_add_test(service_test
  SOURCES ../text/grammar/compile_queue_test.cc service_test.cc LINK outrider_service)

outrider_add_test(metrics_test
  SOURCES metrics/acceptance_test.cc LINK outrider_engine_rig outrider_metrics)
