outrider_add_library(outrider_assembly
  SOURCES assembly.cc description.cc engine_settings.cc memory_plan.cc memory_table.cc ranks.cc
  LINK outrider_library spdlog::spdlog)
# Whatever assembles an engine loads these at run time.
add_dependencies(outrider_assembly
  outrider_adaptive outrider_dflash outrider_draft_model outrider_eagle outrider_fcfs
  outrider_mtp outrider_ngram outrider_quant outrider_rejection outrider_synthetic outrider_typical)
