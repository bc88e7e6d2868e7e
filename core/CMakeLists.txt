# The SDK's headers alone, for code that needs neither the config nor the engine.
add_library(outrider_sdk INTERFACE)
target_include_directories(outrider_sdk INTERFACE include)

# Inline pieces of kernels that the runtime and shipped plugins share. They use only the SDK, but are
# no part of it: they are not installed, and are free to change.
add_library(outrider_kernel_parts INTERFACE)
target_include_directories(outrider_kernel_parts INTERFACE kernel_parts/include)

# Shared, so that the program and every plugin see one copy of config.proto.
add_library(outrider_core SHARED
  checkpoint.cc
  config_reader.cc
  device_history.cc
  draft_tree.cc
  engine.cc
  free_draft.cc
  host_proposer.cc
  logprob_reader.cc
  paged_allocator.cc
  plugin_registry.cc
  prediction.cc
  prefix_index.cc
  proposer_list.cc
  request_table.cc
  request_validation.cc
  target_pass.cc
  token_masks.cc
  trial_step.cc)
add_library(Outrider::core ALIAS outrider_core)
set_target_properties(outrider_core PROPERTIES OUTRIDER_PROTO_ROOT ${CMAKE_CURRENT_SOURCE_DIR}/include)
outrider_compile_proto(outrider_core ${CMAKE_CURRENT_SOURCE_DIR}/include/outrider/config.proto outrider)
target_include_directories(outrider_core PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(outrider_core
  PUBLIC outrider_sdk protobuf::libprotobuf
  PRIVATE Boost::filesystem fmt::fmt spdlog::spdlog PkgConfig::XxHash Threads::Threads ${CMAKE_DL_LIBS})
