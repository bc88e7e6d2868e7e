pkg_check_modules(YamlCpp REQUIRED IMPORTED_TARGET yaml-cpp)

outrider_add_library(outrider_command_line
  SOURCES
    absent_features.cc
    bench_flags.cc
    command_line.cc
    draft_limits.cc
    flag_value.cc
    flags.cc
    known_flags.cc
    plugin_options.cc
    quantization_flags.cc
    resolve_settings.cc
    speculation_flags.cc
    yaml_flags.cc
  LINK outrider_core outrider_generation Boost::json Boost::program_options PkgConfig::YamlCpp)

outrider_add_library(outrider_commands
  SOURCES bench.cc check.cc generate.cc heads.cc list_plugins.cc serve.cc
  LINK outrider_assembly outrider_bench outrider_check outrider_command_line outrider_service)
