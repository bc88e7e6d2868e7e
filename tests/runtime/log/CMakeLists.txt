outrider_add_test(log_test SOURCES background_writer_test.cc long_task_test.cc LINK outrider_library)
target_compile_definitions(log_test
  PRIVATE TINY_MODEL="${PROJECT_SOURCE_DIR}/tests/releases/0.1.0/trainer/target")
