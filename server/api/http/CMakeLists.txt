outrider_add_library(outrider_http
  SOURCES http_server.cc
  LINK Boost::headers OpenSSL::SSL spdlog::spdlog Threads::Threads)
