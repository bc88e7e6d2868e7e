outrider_add_plugin(outrider_dflash
  PROTO dflash.proto
  SOURCES
    backbone.cc dflash_proposer.cc drafter_spec.cc guesser.cc kernels_cpu.cc markov_head.cc
    network.cc ranker.cc selector.cc
  CUDA_SOURCES kernels_cuda.cu)
target_link_libraries(outrider_dflash PRIVATE outrider_head_parts spdlog::spdlog)
