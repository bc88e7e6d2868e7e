add_subdirectory(rejection)
