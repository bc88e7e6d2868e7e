outrider_add_test(cuda_plans_test
  SOURCES attention_plan_test.cc gemm_plan_test.cc LINK outrider_cuda outrider_kernel_parts)
