outrider_add_library(outrider_generation
  SOURCES answer_decoder.cc engine_loop.cc stop_strings.cc text_model.cc
  LINK outrider_chat_template outrider_checkpoint outrider_tokenizer spdlog::spdlog Threads::Threads)
