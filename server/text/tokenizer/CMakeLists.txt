outrider_add_library(outrider_tokenizer
  SOURCES
    added_tokens.cc bpe.cc byte_alphabet.cc decoder.cc fields.cc nfc.cc normalizer.cc
    pipeline.cc post_processor.cc pre_tokenizer.cc split_pattern.cc splitter.cc stream_decoder.cc
    token_names.cc tokenizer.cc tokenizer_config.cc tokenizer_settings.cc utf8.cc
  LINK outrider_checkpoint PkgConfig::Pcre2 PkgConfig::Utf8proc)
