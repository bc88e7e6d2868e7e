add_subdirectory(dialects)
add_subdirectory(http)
add_subdirectory(metrics)
add_subdirectory(page)
add_subdirectory(request)
add_subdirectory(routes)

outrider_add_library(outrider_engine_loop
  SOURCES engine_loop.cc
  LINK outrider_core outrider_metrics spdlog::spdlog Threads::Threads)

outrider_add_library(outrider_service
  SOURCES server_settings.cc service.cc
  LINK outrider_http outrider_routes)
