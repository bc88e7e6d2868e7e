outrider_add_test(bench_test
  SOURCES answer_reader_test.cc prompts_test.cc verdict_test.cc
  LINK outrider_bench)
target_compile_definitions(bench_test PRIVATE RELEASES="${PROJECT_SOURCE_DIR}/tests/releases")
