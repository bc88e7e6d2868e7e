# How a plugin is built, here and by the users of the installed package.

# outrider_compile_proto(TARGET FILE FOLDER): compiles FILE into TARGET, as if it lay in FOLDER. A
# process may hold each such path only once.
function(outrider_compile_proto target file folder)
  set(out ${CMAKE_CURRENT_BINARY_DIR}/generated)
  cmake_path(GET file PARENT_PATH source_folder)
  cmake_path(GET file FILENAME name)
  string(REGEX REPLACE "\\.proto$" ".pb" stem ${out}/${folder}/${name})
  get_target_property(sdk_protos Outrider::core OUTRIDER_PROTO_ROOT)
  file(MAKE_DIRECTORY ${out}/${folder})
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc --cpp_out=${out} -I${folder}=${source_folder} -I${sdk_protos} ${file}
    DEPENDS ${file})
  target_sources(${target} PRIVATE ${stem}.cc ${stem}.h)
  target_include_directories(${target} SYSTEM PUBLIC ${out})
endfunction()

# Compiled messages lose their comments, which are the help of `outrider plugins`.
function(outrider_embed_proto target file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/generated/${target}_proto_text.cc)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [=[
extern "C" [[gnu::visibility("default")]] const char* outrider_plugin_proto() {
  return R"outrider(@text@)outrider";
}
]=])
  target_sources(${target} PRIVATE ${source})
endfunction()

function(outrider_add_plugin_target name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PROTO;DIRECTORY" "SOURCES;CUDA_SOURCES")
  add_library(${name} MODULE ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE Outrider::core)
  target_link_options(${name} PRIVATE LINKER:--no-undefined)
  if(arg_DIRECTORY)
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${arg_DIRECTORY})
  elseif(OUTRIDER_SHIPPED_PLUGINS)
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${OUTRIDER_SHIPPED_PLUGINS})
    set_property(GLOBAL APPEND PROPERTY OUTRIDER_SHIPPED_TARGETS ${name})
  endif()
  if(arg_PROTO)
    cmake_path(ABSOLUTE_PATH arg_PROTO NORMALIZE)
    outrider_compile_proto(${name} ${arg_PROTO} ${name})
    target_include_directories(${name} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated/${name})
    outrider_embed_proto(${name} ${arg_PROTO})
    if(NOT arg_DIRECTORY AND OUTRIDER_SHIPPED_PLUGINS)
      set_property(GLOBAL APPEND PROPERTY OUTRIDER_SHIPPED_PROTOS ${arg_PROTO})
    endif()
  endif()
  if(OUTRIDER_HAS_CUDA AND arg_CUDA_SOURCES)
    target_sources(${name} PRIVATE ${arg_CUDA_SOURCES})
    target_link_libraries(${name} PRIVATE CUDA::cudart_static)
  endif()
endfunction()

# outrider_add_plugin(NAME PROTO file SOURCES ... [CUDA_SOURCES ...] [DIRECTORY dir]): builds
# libNAME.so, which sees only the SDK. CUDA sources are built, and OUTRIDER_HAS_CUDA is defined, if
# Outrider has CUDA. A macro, since a function cannot enable a language.
macro(outrider_add_plugin)
  if("${ARGV}" MATCHES ";CUDA_SOURCES;" AND OUTRIDER_CUDA_SCRIPT AND NOT outrider_cuda_is_set_up)
    include(${OUTRIDER_CUDA_SCRIPT})
    set(outrider_cuda_is_set_up ON)
  endif()
  outrider_add_plugin_target(${ARGV})
endmacro()
