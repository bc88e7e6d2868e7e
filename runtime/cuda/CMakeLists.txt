outrider_add_library(outrider_attention_plan SOURCES attention_plan.cc attention_tracks.cc)

# What the program links. It needs nothing of CUDA's.
outrider_add_library(outrider_cuda
  SOURCES cuda_library.cc gpu_survey.cc LINK outrider_attention_plan ${CMAKE_DL_LIBS})
if(NOT OUTRIDER_HAS_CUDA)
  target_compile_definitions(outrider_cuda PRIVATE OUTRIDER_CUDA_MAJOR=0)
  return()
endif()
target_compile_definitions(outrider_cuda PRIVATE OUTRIDER_CUDA_MAJOR=${CUDAToolkit_VERSION_MAJOR})
add_dependencies(outrider_cuda outrider_cuda_device)

# What it loads where there is a GPU.
add_library(outrider_cuda_device
  MODULE
    cuda_attention.cc
    cuda_device.cc
    cuda_linear.cc
    cuda_operations.cc
    cuda_sampler.cc
    matmul.cc
    kernels/attend.cu
    kernels/cutoff.cu
    kernels/delta_rows.cu
    kernels/delta_scan.cu
    kernels/dense_gemm.cu
    kernels/draw.cu
    kernels/edits.cu
    kernels/kv_store.cu
    kernels/logprobs.cu
    kernels/penalties.cu
    kernels/rescore.cu
    kernels/router.cu
    kernels/rowwise.cu
    kernels/weights.cu
    kernels/wide_attend.cu)
set_target_properties(outrider_cuda_device PROPERTIES DEFINE_SYMBOL "")
target_link_options(outrider_cuda_device PRIVATE LINKER:--no-undefined)
target_link_libraries(outrider_cuda_device
  PRIVATE outrider_attention_plan CUDA::cublasLt CUDA::cudart_static spdlog::spdlog ${CMAKE_DL_LIBS})

# Only the header is needed here: the library is loaded at run time.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_HOME
  PATH_SUFFIXES include)
if(NCCL_INCLUDE_DIR)
  target_sources(outrider_cuda_device PRIVATE nccl_exchange.cc kernels/parts.cu)
  target_include_directories(outrider_cuda_device SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
else()
  message(STATUS "Building without NCCL: a model runs on one GPU. Set NCCL_HOME to change that.")
  target_sources(outrider_cuda_device PRIVATE no_nccl.cc)
endif()
