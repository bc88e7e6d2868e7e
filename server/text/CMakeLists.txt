add_subdirectory(calls)
add_subdirectory(chat_template)
add_subdirectory(grammar)
add_subdirectory(tokenizer)

outrider_add_library(outrider_json SOURCES json.cc LINK Boost::json)

outrider_add_library(outrider_text
  SOURCES
    answer/answer_decoder.cc
    answer/call_parser.cc
    answer/harmony_header.cc
    answer/harmony_reader.cc
    answer/message_parser.cc
    answer/stop_strings.cc
    answer/stretch_reader.cc
    answer/thought_tag_reader.cc
    chat/chat.cc
    chat/marked_chat.cc
    chat/repairs.cc
    chat/tools_as_text.cc
    chat_style.cc
    generation_config.cc
    request_defaults.cc
    text_model.cc
  LINK
    outrider_calls outrider_chat_template outrider_checkpoint outrider_core outrider_tokenizer
    spdlog::spdlog)
