add_library(outrider_step_budget STATIC step_budget.cc)
target_include_directories(outrider_step_budget PUBLIC .)
target_link_libraries(outrider_step_budget PUBLIC outrider_sdk)

add_subdirectory(adaptive)
add_subdirectory(fcfs)
