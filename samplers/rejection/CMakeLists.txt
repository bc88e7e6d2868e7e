outrider_add_plugin(outrider_rejection
  PROTO rejection.proto
  SOURCES rejection_verifier.cc acceptance_cpu.cc
  CUDA_SOURCES acceptance_cuda.cu)
