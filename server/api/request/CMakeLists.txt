outrider_add_library(outrider_request
  SOURCES
    completion_request.cc
    conversation.cc
    field.cc
    output_fields.cc
    prompt.cc
    request_sizes.cc
    sampling_fields.cc
    tool_use.cc
    unsupported_fields.cc
  LINK outrider_grammar outrider_text Boost::json)
