outrider_add_test(device_test EACH_DEVICE
  SOURCES
    attention_rig.cc attention_test.cc cpu_test.cc device_test.cc each_device.cc linear_test.cc
    operations_test.cc penalties_and_logprobs_test.cc sampler_rig.cc sampler_test.cc
  LINK outrider_cpu outrider_cuda PkgConfig::Highway)
