outrider_add_test(checkpoint_test
  SOURCES
    dummy_checkpoint_test.cc properties_test.cc safetensors_test.cc
    torch_file_test.cc vocabulary_file_test.cc
  LINK outrider_models)
outrider_add_probe(weights_probe SOURCES weights_probe.cc LINK outrider_checkpoint)
