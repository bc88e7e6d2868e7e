if(OUTRIDER_HAS_CUDA)
  add_subdirectory(benchmark)
endif()
