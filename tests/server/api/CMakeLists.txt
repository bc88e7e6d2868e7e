outrider_add_test(http_test SOURCES http/http_server_test.cc LINK outrider_http)

outrider_add_test(dialects_test
  SOURCES
    dialects/chats_test.cc dialects/completion_request_test.cc dialects/messages_test.cc
    dialects/own_thoughts_test.cc dialects/random_requests_test.cc dialects/responses_test.cc
    dialects/same_answer_test.cc dialects/tools_test.cc
  LINK outrider_routes)
target_compile_definitions(dialects_test PRIVATE
  CHAT_TEMPLATES="${CMAKE_CURRENT_SOURCE_DIR}/dialects/templates"
  TEMPLATES="${PROJECT_SOURCE_DIR}/tests/server/text/chat_template/templates")

outrider_add_test(service_test
  SOURCES ../text/grammar/compile_queue_test.cc service_test.cc LINK outrider_service)

outrider_add_test(metrics_test
  SOURCES metrics/acceptance_test.cc LINK outrider_engine_rig outrider_metrics)
