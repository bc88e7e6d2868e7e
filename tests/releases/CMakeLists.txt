# test_plugins.py builds these from outside. They are named here only so that clang-tidy reads them.
set(libraries ${PROJECT_BINARY_DIR}/tests/libraries)
foreach(name kinds outsiders recall successor)
  outrider_add_plugin(release_${name} DIRECTORY ${libraries}
    PROTO 0.1.0/plugins/${name}.proto SOURCES 0.1.0/plugins/${name}.cc)
endforeach()
foreach(name outsiders state_head)
  outrider_add_plugin(release_2_${name} DIRECTORY ${libraries}
    PROTO 0.2.0/plugins/${name}.proto SOURCES 0.2.0/plugins/${name}.cc)
endforeach()
if(OUTRIDER_HAS_CUDA)
  target_sources(release_successor PRIVATE 0.1.0/plugins/guess.cu)
  target_link_libraries(release_successor PRIVATE CUDA::cudart)
endif()
