outrider_add_library(outrider_json_file
  SOURCES json_field.cc json_file.cc LINK Boost::json PkgConfig::Utf8proc)

outrider_add_library(outrider_checkpoint
  SOURCES
    config_file.cc
    dummy_checkpoint.cc
    files.cc
    kv_scheme.cc
    model_config.cc
    pickle.cc
    safetensors_header.cc
    strided_view.cc
    torch_file.cc
    vocabulary_file.cc
    weight_files.cc
    weights.cc
    zip_archive.cc
  LINK outrider_json_file spdlog::spdlog)
