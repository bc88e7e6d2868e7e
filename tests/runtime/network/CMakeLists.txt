outrider_add_test(network_test EACH_DEVICE
  SOURCES
    builder_test.cc delta_net_test.cc network_test.cc ../../support/graph_device.cc
    ../../support/state_walk.cc
  LINK outrider_library)
target_compile_definitions(network_test
  PRIVATE TINY_MODEL="${PROJECT_SOURCE_DIR}/tests/releases/0.1.0/trainer/target")
