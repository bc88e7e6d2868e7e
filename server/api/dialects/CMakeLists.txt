outrider_add_library(outrider_dialects
  SOURCES
    anthropic/messages_request.cc
    anthropic/messages_tools.cc
    anthropic/messages_writer.cc
    block_writer.cc
    openai/chat_request.cc
    openai/completion_writer.cc
    openai/logprobs_format.cc
    openai/messages.cc
    openai/tool_fields.cc
    response_writer.cc
    responses/responses_request.cc
    responses/responses_tools.cc
    responses/responses_writer.cc
    responses/string_argument.cc
  LINK outrider_request)
