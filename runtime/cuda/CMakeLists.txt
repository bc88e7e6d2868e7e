if(NOT OUTRIDER_HAS_CUDA)
  outrider_add_library(outrider_cuda
    SOURCES attention_plan.cc attention_tracks.cc no_cuda.cc no_nccl.cc)
  return()
endif()

outrider_add_library(outrider_cuda
  SOURCES
    attention_plan.cc
    attention_tracks.cc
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
    kernels/router.cu
    kernels/rowwise.cu
    kernels/weights.cu
    kernels/wide_attend.cu
  LINK CUDA::cublasLt CUDA::cudart spdlog::spdlog ${CMAKE_DL_LIBS})

# Only the header is needed here: the library is loaded at run time.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_HOME
  PATH_SUFFIXES include)
if(NCCL_INCLUDE_DIR)
  target_sources(outrider_cuda PRIVATE nccl_exchange.cc kernels/parts.cu)
  target_include_directories(outrider_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
else()
  message(STATUS "Building without NCCL: a model runs on one GPU. Set NCCL_HOME to change that.")
  target_sources(outrider_cuda PRIVATE no_nccl.cc)
endif()
