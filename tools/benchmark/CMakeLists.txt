add_executable(outrider-benchmark card_limits.cc main.cc read_kernel.cu targets.cc workload.cc)
target_link_libraries(outrider-benchmark PRIVATE outrider_assembly Boost::json Boost::program_options)
foreach(shape 1b 8b 70b)
  configure_file(shapes/${shape}/config.json
                 ${PROJECT_BINARY_DIR}/share/outrider/shapes/${shape}/config.json COPYONLY)
endforeach()
