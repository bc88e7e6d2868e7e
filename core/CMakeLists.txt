# The SDK's headers alone, for code that needs neither the config nor the engine.
add_library(outrider_sdk INTERFACE)
target_include_directories(outrider_sdk INTERFACE include)

# Inline pieces of kernels that the runtime and shipped plugins share. They use only the SDK, but are
# no part of it: they are not installed, and are free to change.
add_library(outrider_kernel_parts INTERFACE)
target_include_directories(outrider_kernel_parts INTERFACE kernel_parts/include)

# Shared, so that the program and every plugin see one copy of config.proto.
add_library(outrider_core SHARED
  engine/device_history.cc
  engine/draft_scorer.cc
  engine/draft_tree.cc
  engine/engine.cc
  engine/failure.cc
  engine/free_draft.cc
  engine/grammar_state.cc
  engine/logprob_reader.cc
  engine/page_loans.cc
  engine/paged_allocator.cc
  engine/pass_findings.cc
  engine/prediction.cc
  engine/prefix_index.cc
  engine/proposer_list.cc
  engine/request_queue.cc
  engine/request_table.cc
  engine/request_validation.cc
  engine/state_cache.cc
  engine/target_pass.cc
  engine/token_masks.cc
  engine/trial_step.cc
  engine/window_allocator.cc
  internal/model.cc
  loader/config_reader.cc
  loader/plugin_registry.cc
  sdk/checkpoint.cc
  sdk/counters.cc
  sdk/host_proposer.cc)
add_library(Outrider::core ALIAS outrider_core)
set_target_properties(outrider_core PROPERTIES OUTRIDER_PROTO_ROOT ${CMAKE_CURRENT_SOURCE_DIR}/include)
outrider_compile_proto(outrider_core ${CMAKE_CURRENT_SOURCE_DIR}/include/outrider/config.proto outrider)
target_include_directories(outrider_core PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(outrider_core
  PUBLIC outrider_sdk protobuf::libprotobuf
  PRIVATE Boost::filesystem fmt::fmt spdlog::spdlog PkgConfig::XxHash Threads::Threads ${CMAKE_DL_LIBS})
