outrider_add_library(outrider_command_line
  SOURCES command_line.cc flag_value.cc flags.cc speculation_flags.cc
  LINK outrider_core Boost::json Boost::program_options)

outrider_add_library(outrider_commands
  SOURCES generate.cc serve.cc
  LINK outrider_assembly outrider_service)
