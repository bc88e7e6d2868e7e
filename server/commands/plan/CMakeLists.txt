outrider_add_library(outrider_plan
  SOURCES break_even.cc capacity.cc cards.cc proposer_advice.cc report.cc variants.cc
  LINK outrider_setup outrider_text_table)
