outrider_add_test(cuda_plans_test
  SOURCES attention_plan_test.cc gemm_plan_test.cc gpu_survey_test.cc
  LINK outrider_cuda outrider_kernel_parts)

add_library(fake_driver MODULE fake_driver.cc)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/libraries/driver)
add_dependencies(cuda_plans_test fake_driver)
