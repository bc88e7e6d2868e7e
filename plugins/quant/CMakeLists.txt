outrider_add_plugin(outrider_quant
  PROTO quant.proto
  SOURCES
    cpu_backend.cc cpu_product.cc loader.cc packer.cc quantizers.cc
    stored/awq_gptq.cc stored/compressed_tensors.cc stored/fp4.cc stored/fp8.cc
    stored/matchers.cc stored/modelopt.cc stored/module_tensors.cc stored/setting.cc
    stored/stored_format.cc stored/stored_module.cc
  CUDA_SOURCES
    cuda_backend.cc cuda_conversions.cu cuda_decoding_gemm.cu cuda_expert_product.cu
    cuda_fp8_gemm.cu cuda_fp8_input.cu cuda_plan.cc cuda_product.cu)
target_link_libraries(outrider_quant
  PRIVATE outrider_kernel_parts Boost::json fmt::fmt spdlog::spdlog PkgConfig::Highway)
# Highway includes cpu_product.cc again by name, once for each instruction set.
target_include_directories(outrider_quant PRIVATE .)
set_source_files_properties(cpu_product.cc PROPERTIES COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR)")
