outrider_add_library(outrider_library
  SOURCES
    device_spec.cc follower.cc kv_choice.cc model_library.cc module_owner.cc
    rank_group.cc spread_model.cc tensor_ledger.cc tensor_log.cc weight_format.cc
  LINK outrider_core outrider_cpu outrider_cuda outrider_hub outrider_models)
