add_subdirectory(fcfs)
