outrider_add_probe(logits_probe SOURCES logits_probe.cc LINK outrider_assembly)
outrider_add_test(shard_test SOURCES collectives_test.cc shard_test.cc LINK outrider_model)
