outrider_add_library(outrider_check
  SOURCES conformance.cc script.cc
  LINK outrider_assembly outrider_text)
