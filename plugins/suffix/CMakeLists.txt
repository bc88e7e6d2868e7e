add_library(outrider_suffix_parts STATIC
  guesser.cc match_index.cc past_answers.cc successor_table.cc tree.cc)
target_link_libraries(outrider_suffix_parts PUBLIC outrider_sdk)

outrider_add_plugin(outrider_suffix PROTO suffix.proto SOURCES suffix_proposer.cc)
target_link_libraries(outrider_suffix PRIVATE outrider_suffix_parts fmt::fmt)
