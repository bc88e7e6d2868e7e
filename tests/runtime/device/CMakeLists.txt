outrider_add_library(outrider_each_device
  SOURCES each_device.cc
  LINK outrider_cpu outrider_cuda Boost::unit_test_framework PkgConfig::Highway)

outrider_add_test(device_test EACH_DEVICE
  SOURCES
    attention_rig.cc attention_test.cc cpu_test.cc delta_rule_test.cc device_test.cc
    fp8_attention_test.cc linear_test.cc long_attention_test.cc operations_test.cc
    penalties_and_logprobs_test.cc sampler_rig.cc sampler_test.cc
  LINK outrider_each_device outrider_network)
