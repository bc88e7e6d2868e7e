outrider_add_library(outrider_model
  SOURCES dense_loader.cc device_spec.cc model_library.cc transformer.cc transformer_weights.cc
  LINK outrider_checkpoint outrider_core outrider_cpu outrider_cuda)
