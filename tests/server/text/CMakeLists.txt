add_subdirectory(chat_template)
add_subdirectory(grammar)
add_subdirectory(tokenizer)

outrider_add_test(text_test
  SOURCES
    answer/answer_decoder_test.cc answer/gemma4_test.cc answer/harmony_test.cc
    answer/message_parser_test.cc answer/stop_strings_test.cc answer/tagged_calls_test.cc
    chat/chat_test.cc json_test.cc
  LINK outrider_text)
