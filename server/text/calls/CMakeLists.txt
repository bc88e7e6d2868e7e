outrider_add_library(outrider_calls
  SOURCES call_form.cc hermes.cc json_readers.cc llama3_json.cc mistral.cc
  LINK outrider_json fmt::fmt)
