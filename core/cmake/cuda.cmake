# Turns OUTRIDER_CUDA into OUTRIDER_HAS_CUDA, and enables the language when it is true.

# Passes over an old nvcc, such as Debian 12's own, in favor of a newer one or of none.
function(outrider_check_nvcc usable nvcc)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE text ERROR_QUIET)
  if(NOT text MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
    message(STATUS "Ignoring ${nvcc}: it is not from CUDA 12 or later")
    set(${usable} FALSE PARENT_SCOPE)
  endif()
endfunction()

set(has_cuda OFF)
if(NOT OUTRIDER_CUDA STREQUAL "OFF")
  find_program(CMAKE_CUDA_COMPILER nvcc
    HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin VALIDATOR outrider_check_nvcc)
  if(CMAKE_CUDA_COMPILER)
    set(has_cuda ON)
  elseif(NOT OUTRIDER_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR
      "OUTRIDER_CUDA is ${OUTRIDER_CUDA}, but nvcc 12 or later was not found. Set CUDA_HOME.")
  endif()
endif()
set(OUTRIDER_HAS_CUDA ${has_cuda} CACHE INTERNAL "Whether the CUDA device is built")

if(NOT OUTRIDER_HAS_CUDA)
  message(STATUS "Building without CUDA: only the CPU device")
  return()
endif()

# CMake 3.25.1 knows neither C++20 for nvcc nor the name 90a, so both are passed as flags.
set(OUTRIDER_CUDA_CODE "compute_80,code=[sm_80,compute_80];compute_90a,code=sm_90a"
    CACHE STRING "nvcc's -gencode arch= values")
set(CMAKE_CUDA_ARCHITECTURES OFF)
# So that a plugin loads on a machine that has nothing of CUDA's.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
unset(CMAKE_CUDA_STANDARD_DEFAULT)
# ccache does not make the path in CMake 3.25's -isystem=PATH relative, so no other checkout would hit.
set(CMAKE_INCLUDE_SYSTEM_FLAG_CUDA "-isystem ")
find_package(CUDAToolkit 12.0 REQUIRED)

set(cuda_flags -std=c++20 --expt-relaxed-constexpr --fmad=false -Xcompiler=-Wall,-Wextra
               -Xcompiler=-Wno-missing-field-initializers)
foreach(code IN LISTS OUTRIDER_CUDA_CODE)
  # ccache takes the short form, -gencode, for a debug flag, and then keys on the build folder.
  list(APPEND cuda_flags --generate-code=arch=${code})
endforeach()
if(OUTRIDER_WERROR)
  list(APPEND cuda_flags -Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
add_compile_definitions(OUTRIDER_HAS_CUDA)
