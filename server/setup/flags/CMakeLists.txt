pkg_check_modules(YamlCpp REQUIRED IMPORTED_TARGET yaml-cpp)

outrider_add_library(outrider_flags
  SOURCES
    absent_features.cc
    bench_flags.cc
    chat_flags.cc
    command_line.cc
    command_list.cc
    dependent_flags.cc
    draft_limits.cc
    flag_value.cc
    flags.cc
    help.cc
    known_flags.cc
    log_flags.cc
    plugin_options.cc
    quantization_flags.cc
    refusals.cc
    resolve_settings.cc
    secrets.cc
    speculation_flags.cc
    yaml_flags.cc
  LINK outrider_core outrider_text Boost::json Boost::program_options PkgConfig::YamlCpp)
