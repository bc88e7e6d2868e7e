outrider_add_probe(config_probe SOURCES config_probe.cc LINK outrider_models)
outrider_add_probe(logits_probe SOURCES logits_probe.cc LINK outrider_assembly)
outrider_add_test(models_test
  SOURCES model_config_test.cc plugin_tensors_test.cc LINK outrider_library)
target_compile_definitions(models_test
  PRIVATE TINY_MODEL="${PROJECT_SOURCE_DIR}/tests/releases/0.1.0/trainer/target")
