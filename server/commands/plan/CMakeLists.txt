outrider_add_library(outrider_plan
  SOURCES
    break_even.cc capacity.cc cards.cc findings.cc json_report.cc obstacles.cc proposer_advice.cc
    report.cc variants.cc
  LINK outrider_service outrider_setup outrider_text_table)
