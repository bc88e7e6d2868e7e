if(NOT OUTRIDER_HAS_CUDA)
  outrider_add_library(outrider_cuda SOURCES attention_plan.cc no_cuda.cc)
  return()
endif()

outrider_add_library(outrider_cuda
  SOURCES
    attention_plan.cc
    cuda_attention.cc
    cuda_device.cc
    cuda_linear.cc
    cuda_operations.cc
    cuda_sampler.cc
    matmul.cc
    kernels/attend.cu
    kernels/cutoff.cu
    kernels/draw.cu
    kernels/edits.cu
    kernels/kv_store.cu
    kernels/logprobs.cu
    kernels/penalties.cu
    kernels/rowwise.cu
    kernels/streamed_product.cu
    kernels/weights.cu
  LINK CUDA::cublasLt CUDA::cudart spdlog::spdlog ${CMAKE_DL_LIBS})
