# What the plugins for trained heads share.
add_library(outrider_head_parts STATIC draft_sampler.cc gather.cc head_files.cc vocabulary_map.cc)
target_include_directories(outrider_head_parts PUBLIC .)
target_link_libraries(outrider_head_parts PUBLIC outrider_sdk outrider_kernel_parts fmt::fmt)
if(OUTRIDER_HAS_CUDA)
  target_sources(outrider_head_parts PRIVATE gather_cuda.cu)
  target_link_libraries(outrider_head_parts PUBLIC CUDA::cudart_static)
endif()

add_subdirectory(stepwise)
