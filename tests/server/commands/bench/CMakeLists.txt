outrider_add_test(bench_test
  SOURCES answer_reader_test.cc prompts_test.cc verdict_test.cc
  LINK outrider_bench)
target_compile_definitions(bench_test PRIVATE THIS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
