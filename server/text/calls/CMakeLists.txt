outrider_add_library(outrider_calls
  SOURCES
    argument_types.cc bare_values.cc call_form.cc gemma4.cc granite.cc harmony.cc hermes.cc
    json_readers.cc llama3_json.cc mistral.cc quoted_values.cc qwen3_coder.cc
  LINK outrider_chat_template outrider_json fmt::fmt)
