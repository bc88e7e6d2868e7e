outrider_add_probe(chat_template_probe SOURCES probe.cc LINK outrider_chat_template)
outrider_add_test(chat_template_test
  SOURCES chat_template_test.cc properties_test.cc LINK outrider_chat_template Threads::Threads)
target_compile_definitions(chat_template_test PRIVATE
  TEMPLATES="${CMAKE_CURRENT_SOURCE_DIR}/templates")
