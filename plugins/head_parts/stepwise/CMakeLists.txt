add_library(outrider_stepwise_head STATIC head.cc kernels_cpu.cc proposer.cc tree_builder.cc)
target_link_libraries(outrider_stepwise_head
  PUBLIC outrider_head_parts outrider_kernel_parts spdlog::spdlog)
if(OUTRIDER_HAS_CUDA)
  target_sources(outrider_stepwise_head PRIVATE kernels_cuda.cu)
  target_link_libraries(outrider_stepwise_head PRIVATE CUDA::cudart_static)
endif()
