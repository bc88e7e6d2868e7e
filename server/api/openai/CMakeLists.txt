outrider_add_library(outrider_openai
  SOURCES
    access.cc
    api.cc
    completion_request.cc
    field.cc
    logprobs_format.cc
    messages.cc
    output_fields.cc
    prompt.cc
    request_sizes.cc
    responder.cc
    response_format.cc
    sampling_fields.cc
    tokenizer_routes.cc
    tool_fields.cc
    unsupported_fields.cc
  LINK outrider_engine_loop outrider_grammar outrider_text Boost::json)
target_compile_definitions(outrider_openai PRIVATE OUTRIDER_VERSION="${PROJECT_VERSION}")
