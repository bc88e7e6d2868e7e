add_subdirectory(assembly)
add_subdirectory(flags)

outrider_add_library(outrider_setup
  SOURCES heads.cc named_target.cc LINK outrider_assembly outrider_flags)
