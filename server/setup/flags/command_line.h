#pragma once

#include <string>
#include <vector>

#include "server/setup/flags/known_flags.h"

namespace outrider {

struct CommandLine {
  Command command = Command::kHelp;
  FlagSet flag_set = FlagSet::kServer;
  // In order. A positional argument appears as the flag that it stands for.
  std::vector<GivenFlag> flags;
};

// Sorts the program's arguments, its name left out, into flags. Throws Error, naming any that is
// unknown or short of a value.
CommandLine ParseCommandLine(const std::vector<std::string>& arguments);

std::string HelpText(FlagSet set = FlagSet::kServer);

}  // namespace outrider
