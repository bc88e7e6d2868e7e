# What the plugins for trained heads share.
add_library(outrider_head_parts STATIC draft_sampler.cc head_files.cc vocabulary_map.cc)
target_include_directories(outrider_head_parts PUBLIC .)
target_link_libraries(outrider_head_parts PUBLIC outrider_sdk fmt::fmt)

add_subdirectory(stepwise)
