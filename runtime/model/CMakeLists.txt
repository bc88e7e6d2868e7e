outrider_add_library(outrider_model
  SOURCES
    dense_loader.cc device_spec.cc follower.cc model_library.cc module_owner.cc rank_group.cc
    spread_model.cc tied_head.cc transformer.cc transformer_weights.cc
  LINK outrider_core outrider_cpu outrider_cuda outrider_hub outrider_log outrider_parallel)
