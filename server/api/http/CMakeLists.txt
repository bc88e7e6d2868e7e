outrider_add_library(outrider_http
  SOURCES http_server.cc
  LINK Boost::headers spdlog::spdlog Threads::Threads)
