outrider_add_library(outrider_assembly
  SOURCES assembly.cc description.cc engine_settings.cc memory_plan.cc memory_table.cc ranks.cc
  LINK outrider_library spdlog::spdlog)
# Whatever assembles an engine loads these at run time.
get_property(shipped_plugins GLOBAL PROPERTY OUTRIDER_SHIPPED_TARGETS)
add_dependencies(outrider_assembly ${shipped_plugins})
