add_subdirectory(bench)
add_subdirectory(check)
add_subdirectory(plan)

outrider_add_library(outrider_text_table SOURCES text_table.cc)

outrider_add_library(outrider_commands
  SOURCES
    bench.cc chat.cc check.cc generate.cc list_plugins.cc plan.cc printable.cc serve.cc
    standard_input.cc
  LINK outrider_bench outrider_check outrider_plan outrider_service outrider_setup)
