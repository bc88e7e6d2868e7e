outrider_add_library(outrider_plan
  SOURCES break_even.cc capacity.cc cards.cc proposer_advice.cc report.cc variants.cc
  LINK outrider_assembly outrider_commands outrider_text_table)
