outrider_add_probe(logits_probe SOURCES logits_probe.cc LINK outrider_assembly)
outrider_add_test(plugin_tensors_test SOURCES plugin_tensors_test.cc LINK outrider_model)
target_compile_definitions(plugin_tensors_test
  PRIVATE TINY_MODEL="${PROJECT_SOURCE_DIR}/tests/releases/0.1.0/trainer/target")
