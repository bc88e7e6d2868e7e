outrider_add_plugin(outrider_draft_model
  PROTO draft_model.proto
  SOURCES draft_model_proposer.cc chain_cpu.cc tokenizer_match.cc
  CUDA_SOURCES chain_cuda.cu)
