outrider_add_test(quant_test EACH_DEVICE
  SOURCES
    experts_test.cc fp4_test.cc fp8_test.cc load_time_test.cc quant_rig.cc speculation_test.cc
    stored_test.cc
  LINK outrider_each_device outrider_engine_rig Boost::json)
