outrider_add_plugin(outrider_typical
  PROTO typical.proto
  SOURCES typical_verifier.cc typicality_cpu.cc
  CUDA_SOURCES typicality_cuda.cu)
