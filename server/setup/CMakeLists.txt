add_subdirectory(assembly)
add_subdirectory(flags)

outrider_add_library(outrider_setup
  SOURCES default_proposers.cc heads.cc loaded_model.cc named_target.cc warm_start.cc
  LINK outrider_assembly outrider_flags)
