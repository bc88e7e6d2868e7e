outrider_add_probe(logits_probe SOURCES logits_probe.cc LINK outrider_model)
