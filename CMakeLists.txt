cmake_minimum_required(VERSION 3.25)
project(Outrider VERSION 0.2.0 LANGUAGES CXX)

option(OUTRIDER_TESTS "Build the tests" ON)
option(OUTRIDER_WERROR "Treat warnings as errors" OFF)
set(OUTRIDER_CUDA AUTO CACHE STRING "Build the CUDA device: ON, OFF, or AUTO to look for nvcc")
set(OUTRIDER_SANITIZE "" CACHE STRING "Sanitizers for a build without CUDA, as -fsanitize takes them")

# A source includes a thousand times its own lines, so a target's sources are compiled in groups.
option(CMAKE_UNITY_BUILD "Compile sources in groups" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 20)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM)
  # With a base folder, ccache makes paths relative, so that every checkout shares its results.
  # The sanitizers' debug information would otherwise tie results to the folder.
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE_PROGRAM})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Contraction is off so that a result depends on the source, not on which loop copy the compiler ran.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-ffp-contract=off>")
# Groups include their sources by absolute paths, which __FILE__ would carry into ccache's keys.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>)
if(OUTRIDER_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>)
endif()
if(OUTRIDER_SANITIZE)
  # Asio's fences, which the thread sanitizer warns that it cannot follow, guard no data of ours.
  # -Og compiles a third faster than -O1.
  add_compile_options(-fsanitize=${OUTRIDER_SANITIZE} -fno-sanitize-recover=all -Og -g1 -Wno-tsan)
  add_link_options(-fsanitize=${OUTRIDER_SANITIZE})
endif()

include(core/cmake/cuda.cmake)
include(core/cmake/plugin.cmake)
include(core/cmake/targets.cmake)
# Where the program looks for them.
set(OUTRIDER_SHIPPED_PLUGINS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/outrider)

if(POLICY CMP0167)
  cmake_policy(SET CMP0167 NEW)
endif()
find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS filesystem json program_options)
find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(OpenSSL REQUIRED COMPONENTS Crypto SSL)
find_package(PkgConfig REQUIRED)
find_package(Protobuf REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(Highway REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(Pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(Prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(Utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(XxHash REQUIRED IMPORTED_TARGET libxxhash)

add_subdirectory(core)
add_subdirectory(runtime)
add_subdirectory(plugins)
add_subdirectory(samplers)
add_subdirectory(schedulers)
add_subdirectory(server)
add_subdirectory(tools)
include(core/cmake/install.cmake)
if(OUTRIDER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
