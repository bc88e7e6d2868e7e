outrider_add_library(outrider_metrics
  SOURCES acceptance_window.cc engine_metrics.cc metric_set.cc request_metrics.cc speculation_metrics.cc
  LINK PkgConfig::Prometheus)
