add_subdirectory(checkpoint)
add_subdirectory(cuda)
add_subdirectory(device)
add_subdirectory(model)
