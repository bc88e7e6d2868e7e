# outrider_add_library(NAME SOURCES ... [LINK ...]): an internal library, with includes from the root.
function(outrider_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_library(${name} STATIC ${arg_SOURCES})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC outrider_sdk fmt::fmt ${arg_LINK})
endfunction()

# outrider_compile_proto(TARGET ROOT FILE): compiles ROOT/FILE into TARGET.
function(outrider_compile_proto target root file)
  set(out ${CMAKE_CURRENT_BINARY_DIR}/generated)
  string(REGEX REPLACE "\\.proto$" ".pb" stem ${out}/${file})
  get_target_property(sdk_protos outrider_core OUTRIDER_PROTO_ROOT)
  file(MAKE_DIRECTORY ${out})
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc --cpp_out=${out} -I${root} -I${sdk_protos} ${root}/${file}
    DEPENDS ${root}/${file})
  target_sources(${target} PRIVATE ${stem}.cc ${stem}.h)
  target_include_directories(${target} SYSTEM PUBLIC ${out})
endfunction()

# outrider_add_plugin(NAME PROTO file SOURCES ... [CUDA_SOURCES ...] [DIRECTORY dir]): a plugin, which
# sees only the SDK. By default it goes where the program looks for shipped plugins.
function(outrider_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PROTO;DIRECTORY" "SOURCES;CUDA_SOURCES")
  if(NOT arg_DIRECTORY)
    set(arg_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/outrider)
  endif()
  add_library(${name} MODULE ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE outrider_core)
  target_link_options(${name} PRIVATE LINKER:--no-undefined)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${arg_DIRECTORY})
  if(arg_PROTO)
    outrider_compile_proto(${name} ${CMAKE_CURRENT_SOURCE_DIR} ${arg_PROTO})
  endif()
  if(OUTRIDER_HAS_CUDA AND arg_CUDA_SOURCES)
    target_sources(${name} PRIVATE ${arg_CUDA_SOURCES})
    target_link_libraries(${name} PRIVATE CUDA::cudart)
  endif()
endfunction()
