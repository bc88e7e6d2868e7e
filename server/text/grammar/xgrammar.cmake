# Builds XGrammar from its makers' source distribution, since no Linux distribution packages it.
set(OUTRIDER_XGRAMMAR_ARCHIVE "" CACHE FILEPATH "A copy of xgrammar-0.2.8.tar.gz, to build offline")
set(name xgrammar-0.2.8)
set(sha256 8305646fd2b319d6c3003f51a1665e54cbbe9cba1fb636bc41d0b46434ccbb80)
set(url https://files.pythonhosted.org/packages/03/0f/29f521535729be740779c2c98b630ef6607cf28be9b669895dd2b821ff63/${name}.tar.gz)
set(xgrammar ${CMAKE_CURRENT_BINARY_DIR}/${name})

set(amendments ${CMAKE_CURRENT_LIST_DIR}/xgrammar_amendments.cmake)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${amendments})
file(SHA256 ${amendments} recipe)
if(NOT EXISTS ${xgrammar}/${recipe})
  set(archive ${OUTRIDER_XGRAMMAR_ARCHIVE})
  if(NOT archive)
    set(archive ${xgrammar}.tar.gz)
    file(DOWNLOAD ${url} ${archive} TLS_VERIFY ON INACTIVITY_TIMEOUT 60 STATUS status)
    if(NOT status MATCHES "^0;")
      message(FATAL_ERROR
        "Cannot download ${url}: ${status}. Fetch it, and pass -DOUTRIDER_XGRAMMAR_ARCHIVE=FILE.")
    endif()
  endif()
  file(SHA256 ${archive} found)
  if(NOT found STREQUAL sha256)
    message(FATAL_ERROR "${archive} has the SHA-256 ${found}, not ${sha256}")
  endif()
  file(REMOVE_RECURSE ${xgrammar})
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${CMAKE_CURRENT_BINARY_DIR} TOUCH)
  include(${amendments})
  file(TOUCH ${xgrammar}/${recipe})
endif()

# Its own project would add Python bindings, -Werror and link-time optimization.
file(GLOB_RECURSE sources ${xgrammar}/cpp/*.cc)
list(FILTER sources EXCLUDE REGEX "/tvm_ffi/|/(earley_parser|grammar_compiler|grammar_matcher).cc$")
add_library(xgrammar STATIC ${sources})
# It defines a name that another source does too.
set_source_files_properties(${xgrammar}/cpp/json_schema_converter.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 OUTRIDER_SOURCE_FOLDER ${xgrammar})
# The same flags in every preset, with no sanitizer, so that ccache builds it once.
set_target_properties(xgrammar PROPERTIES COMPILE_OPTIONS "-w;-fmacro-prefix-map=${xgrammar}/=")
target_compile_definitions(xgrammar PUBLIC
  XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0 XGRAMMAR_LOG_CUSTOMIZE=1)
# Its public headers cannot show a grammar's rules.
target_include_directories(xgrammar SYSTEM PUBLIC
  ${xgrammar} ${xgrammar}/include ${xgrammar}/3rdparty/dlpack/include ${xgrammar}/3rdparty/picojson)
target_link_libraries(xgrammar PUBLIC Threads::Threads)
