set(libraries ${PROJECT_BINARY_DIR}/tests/libraries)
outrider_add_plugin(repeat
  DIRECTORY ${libraries} PROTO loader/libraries/repeat.proto
  SOURCES loader/libraries/repeat_plugin.cc)

function(add_unfit_plugin name entry_point sdk_offset toolchain)
  outrider_add_plugin(${name} DIRECTORY ${libraries} SOURCES loader/libraries/unfit_plugin.cc)
  target_compile_definitions(${name} PRIVATE
    ENTRY_POINT=${entry_point} SDK_OFFSET=${sdk_offset} TOOLCHAIN=${toolchain})
  add_dependencies(config_test ${name})
endfunction()

outrider_add_test(config_test SOURCES loader/config_test.cc LINK outrider_engine_rig)
target_compile_definitions(config_test PRIVATE TEST_LIBRARIES="${libraries}")
add_dependencies(config_test repeat)
add_unfit_plugin(other_sdk outrider_plugin 7 outrider::kToolchain)
add_unfit_plugin(other_toolchain outrider_plugin 0 "\"another compiler\"")
add_unfit_plugin(no_entry_point OtherFunction 0 outrider::kToolchain)
add_unfit_plugin(same_options outrider_plugin 0 outrider::kToolchain)

outrider_add_test(paged_allocator_test
  SOURCES engine/paged_allocator_test.cc engine/window_allocator_test.cc LINK outrider_core)
