# The same libraries that test_package.py builds from outside, so that the checks reach their code.
set(libraries ${PROJECT_BINARY_DIR}/tests/libraries)
set(recall ${PROJECT_SOURCE_DIR}/examples/recall)
set(state_head ${PROJECT_SOURCE_DIR}/examples/state_head)
set(successor ${PROJECT_SOURCE_DIR}/examples/successor)
outrider_add_plugin(recall DIRECTORY ${libraries}
  PROTO ${recall}/recall.proto SOURCES ${recall}/recall.cc)
outrider_add_plugin(state_head DIRECTORY ${libraries}
  PROTO ${state_head}/state_head.proto SOURCES ${state_head}/state_head.cc)
outrider_add_plugin(successor DIRECTORY ${libraries}
  PROTO ${successor}/successor.proto SOURCES ${successor}/successor.cc
  CUDA_SOURCES ${successor}/guess.cu)
outrider_add_plugin(outsiders DIRECTORY ${libraries}
  PROTO proposers/outsiders.proto SOURCES proposers/outsiders.cc)
