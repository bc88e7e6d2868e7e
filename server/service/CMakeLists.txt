outrider_add_library(outrider_service
  SOURCES server_settings.cc service.cc
  LINK outrider_http outrider_openai)
