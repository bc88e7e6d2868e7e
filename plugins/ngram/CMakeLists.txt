outrider_add_plugin(outrider_ngram
  PROTO ngram.proto
  SOURCES ngram_proposer.cc lookup_cpu.cc
  CUDA_SOURCES lookup_cuda.cu)
