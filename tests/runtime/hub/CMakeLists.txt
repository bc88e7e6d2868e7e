outrider_add_probe(hub_probe SOURCES hub_probe.cc LINK outrider_hub)
