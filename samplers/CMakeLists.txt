add_subdirectory(rejection)
add_subdirectory(synthetic)
