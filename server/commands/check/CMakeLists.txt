outrider_add_library(outrider_check
  SOURCES conformance.cc crash_report.cc script.cc watch.cc
  LINK outrider_setup outrider_text)
