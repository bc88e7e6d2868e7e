outrider_add_probe(tokenizer_probe SOURCES tokenizer_probe.cc LINK outrider_tokenizer)
outrider_add_test(tokenizer_test
  SOURCES properties_test.cc stream_decoder_test.cc tokenizer_test.cc utf8_test.cc
  LINK outrider_tokenizer)
