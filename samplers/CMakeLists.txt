add_subdirectory(rejection)
add_subdirectory(synthetic)
add_subdirectory(typical)
