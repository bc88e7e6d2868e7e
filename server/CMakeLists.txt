add_subdirectory(api)
add_subdirectory(commands)
add_subdirectory(setup)
add_subdirectory(text)

add_executable(outrider main.cc)
target_compile_definitions(outrider PRIVATE OUTRIDER_VERSION="${PROJECT_VERSION}")
target_link_libraries(outrider PRIVATE outrider_commands)
