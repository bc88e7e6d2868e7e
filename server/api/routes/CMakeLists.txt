outrider_add_library(outrider_routes
  SOURCES access.cc api.cc model_routes.cc responder.cc tokenizer_routes.cc
  LINK outrider_dialects outrider_engine_loop outrider_page CURL::libcurl)
target_compile_definitions(outrider_routes PRIVATE OUTRIDER_VERSION="${PROJECT_VERSION}")
