# outrider_add_library(NAME SOURCES ... [LINK ...]): an internal library, with includes from the root.
function(outrider_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_library(${name} STATIC ${arg_SOURCES})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC outrider_sdk outrider_kernel_parts fmt::fmt ${arg_LINK})
endfunction()
