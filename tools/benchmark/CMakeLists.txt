# The scheduler's tests replay it too.
outrider_add_library(outrider_traffic SOURCES traffic.cc LINK outrider_sdk)

add_executable(outrider-benchmark
  card_limits.cc context_targets.cc cpu_target.cc dflash_targets.cc dummy_server.cc
  eagle_targets.cc gpu_targets.cc hybrid_targets.cc load_targets.cc main.cc mask_target.cc
  memory_target.cc mixture_targets.cc open_targets.cc quant_targets.cc server_process.cc streams.cc
  window_targets.cc workload.cc)
if(OUTRIDER_HAS_CUDA)
  target_sources(outrider-benchmark PRIVATE read_kernel.cu)
  target_link_libraries(outrider-benchmark PRIVATE CUDA::cudart_static)
endif()
target_link_libraries(outrider-benchmark
  PRIVATE outrider_assembly outrider_bench outrider_grammar outrider_traffic
          Boost::json Boost::program_options)
foreach(shape 1b 8b 8b-dflash 8b-eagle3 27b-fp8 30b-a3b 30b-a3b-eagle3 30b-a3b-fp8 35b-a3b-fp8 70b
              gemma-31b gemma-31b-assistant gpt-oss-20b)
  configure_file(shapes/${shape}/config.json
                 ${PROJECT_BINARY_DIR}/share/outrider/shapes/${shape}/config.json COPYONLY)
endforeach()
