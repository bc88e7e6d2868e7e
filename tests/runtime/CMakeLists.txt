add_subdirectory(checkpoint)
add_subdirectory(device)
add_subdirectory(model)
