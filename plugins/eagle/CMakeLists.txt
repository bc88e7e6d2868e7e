outrider_add_plugin(outrider_eagle
  PROTO eagle.proto
  SOURCES
    eagle_proposer.cc head.cc head_spec.cc kernels_cpu.cc network.cc tree_builder.cc
  CUDA_SOURCES kernels_cuda.cu)
target_link_libraries(outrider_eagle PRIVATE outrider_head_parts outrider_kernel_parts spdlog::spdlog)
