add_subdirectory(benchmark)
