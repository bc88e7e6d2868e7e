find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS unit_test_framework)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

outrider_add_library(outrider_test_main SOURCES support/test_main.cc LINK Boost::unit_test_framework)

# outrider_add_test(NAME [EACH_DEVICE] SOURCES ... [LINK ...]): a Boost.Test program. EACH_DEVICE runs
# it as NAME.cpu and NAME.cuda, with OUTRIDER_TEST_DEVICE set; it exits with 77 if it finds no GPU.
function(outrider_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "EACH_DEVICE" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE outrider_test_main ${arg_LINK})
  if(NOT arg_EACH_DEVICE)
    add_test(NAME ${name} COMMAND ${name})
    return()
  endif()
  foreach(device cpu cuda)
    add_test(NAME ${name}.${device} COMMAND ${name})
    set_tests_properties(${name}.${device} PROPERTIES
      ENVIRONMENT OUTRIDER_TEST_DEVICE=${device} SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

# outrider_add_probe(NAME SOURCES ... [LINK ...]): a program through which pytest reaches C++ code.
function(outrider_add_probe name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LINK})
endfunction()

# Test programs look for the shipped plugins as the program does, in ../lib.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
file(CREATE_LINK ../lib ${PROJECT_BINARY_DIR}/tests/lib SYMBOLIC)
outrider_add_library(outrider_engine_rig
  SOURCES support/cold_drafts.cc support/engine_rig.cc
  LINK outrider_assembly Boost::unit_test_framework)

# All that runs the whole engine is one program, which each device runs.
outrider_add_test(engine_test EACH_DEVICE
  SOURCES
    core/engine/constraint_test.cc
    core/engine/endings_test.cc
    core/engine/fp8_kv_test.cc
    core/engine/logit_edits_test.cc
    core/engine/logprobs_test.cc
    core/engine/memory_test.cc
    core/engine/overflow_test.cc
    core/engine/page_loans_test.cc
    core/engine/plugin_contracts_test.cc
    core/engine/prediction_test.cc
    core/engine/prefix_cache_test.cc
    core/engine/recurrent_state_test.cc
    core/engine/same_answer_test.cc
    core/engine/sharing_test.cc
    core/engine/steps_test.cc
    core/engine/top_tokens_test.cc
    core/engine/windows_test.cc
    plugins/dflash/dflash_test.cc
    plugins/draft_model_test.cc
    plugins/eagle/eagle_test.cc
    plugins/mtp/mtp_test.cc
    plugins/ngram_test.cc
    plugins/suffix/suffix_test.cc
    runtime/models/model_test.cc
    samplers/rejection_test.cc
    samplers/synthetic_test.cc
    samplers/typical_test.cc
    schedulers/adaptive_engine_test.cc
  LINK outrider_engine_rig)

outrider_add_test(ranks_test EACH_DEVICE
  SOURCES runtime/models/family_test.cc runtime/models/ranks_test.cc support/state_walk.cc
  LINK outrider_engine_rig)
add_dependencies(ranks_test outrider)

outrider_add_test(policy_test
  SOURCES
    schedulers/adaptive_test.cc
    schedulers/fcfs_test.cc
    schedulers/open_traffic_test.cc
    schedulers/simulation.cc
    server/setup/assembly/memory_plan_test.cc
    server/setup/assembly/rank_plan_test.cc
  LINK outrider_assembly outrider_flags outrider_traffic)
target_compile_definitions(policy_test PRIVATE SHAPES="${PROJECT_SOURCE_DIR}/tools/benchmark/shapes")

outrider_add_test(suffix_test SOURCES plugins/suffix/parts_test.cc LINK outrider_suffix_parts outrider_core)

outrider_add_probe(draft_probe SOURCES plugins/draft_probe.cc LINK outrider_assembly)

add_subdirectory(core)
add_subdirectory(plugins/quant)
add_subdirectory(releases)
add_subdirectory(runtime)
add_subdirectory(sdk)
add_subdirectory(server)
