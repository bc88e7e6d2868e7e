outrider_add_library(outrider_openai
  SOURCES
    api.cc
    completion_request.cc
    field.cc
    prompt.cc
    responder.cc
    response_format.cc
    unsupported_fields.cc
  LINK outrider_core outrider_generation Boost::json)
