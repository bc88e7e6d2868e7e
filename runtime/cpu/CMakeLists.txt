outrider_add_library(outrider_cpu
  SOURCES
    attention_kernels.cc cpu_attention.cc cpu_delta_rule.cc cpu_device.cc cpu_experts.cc
    cpu_operations.cc cpu_sampler.cc delta_kernels.cc host_memory.cc instruction_set.cc
    logit_kernels.cc machine.cc packed_linear.cc product_kernel.cc row_kernels.cc)
target_link_libraries(outrider_cpu PRIVATE OpenMP::OpenMP_CXX PkgConfig::Highway)
target_compile_definitions(outrider_cpu
  PRIVATE "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR)")
# Highway includes each of these again, once for each instruction set.
set_source_files_properties(
  attention_kernels.cc delta_kernels.cc logit_kernels.cc product_kernel.cc row_kernels.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
