outrider_add_library(outrider_cpu
  SOURCES
    attention_kernels.cc cpu_attention.cc cpu_device.cc cpu_operations.cc cpu_sampler.cc
    host_memory.cc instruction_set.cc logit_kernels.cc machine.cc packed_linear.cc
    product_kernel.cc row_kernels.cc)
target_link_libraries(outrider_cpu PRIVATE OpenMP::OpenMP_CXX PkgConfig::Highway)
target_compile_definitions(outrider_cpu
  PRIVATE "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR)")
