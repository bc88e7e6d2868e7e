add_subdirectory(api)
add_subdirectory(commands/bench)
add_subdirectory(setup/flags)
add_subdirectory(text)

outrider_add_plugin(faulty DIRECTORY ${PROJECT_BINARY_DIR}/tests/libraries
  PROTO end_to_end/faulty.proto SOURCES end_to_end/faulty_plugin.cc)
