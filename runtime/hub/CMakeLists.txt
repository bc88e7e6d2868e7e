outrider_add_library(outrider_hub
  SOURCES
    content_hash.cc http_client.cc hub.cc hub_cache.cc hub_repository.cc hub_settings.cc
    progress_bar.cc
  LINK outrider_checkpoint outrider_log CURL::libcurl OpenSSL::Crypto spdlog::spdlog)
