outrider_add_library(outrider_generation
  SOURCES
    answer_decoder.cc
    call_parser.cc
    chat_style.cc
    engine_loop.cc
    message_parser.cc
    request_defaults.cc
    stop_strings.cc
    text_model.cc
  LINK
    outrider_chat_template outrider_checkpoint outrider_core outrider_metrics outrider_tokenizer
    spdlog::spdlog Threads::Threads)
