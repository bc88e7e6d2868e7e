outrider_add_library(outrider_bench
  SOURCES
    answer_reader.cc built_in_prompts.cc chart.cc client.cc endpoint.cc gain.cc json_records.cc
    page.cc prompts.cc result_file.cc summary.cc sweep.cc tables.cc text.cc verdict.cc workload.cc
  LINK outrider_core outrider_hub outrider_text_table outrider_tokenizer)
outrider_compile_proto(outrider_bench ${CMAKE_CURRENT_SOURCE_DIR}/result.proto outrider)
