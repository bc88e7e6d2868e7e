#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/setup/flags/known_flags.h"
#include "server/setup/flags/refusals.h"

namespace outrider {

struct CommandLine {
  // Absent only beside --help or --version.
  std::optional<Command> command;
  bool asks_for_help = false;
  bool asks_for_version = false;
  // In order. A positional argument appears as the flag that it stands for.
  std::vector<GivenFlag> flags;
  // Of the arguments that are left out of those: unknown, stray, or short of a value.
  Refusals refusals;
};

// Sorts the program's arguments, its name left out, into flags. Throws Error if they name no
// command.
CommandLine ParseCommandLine(const std::vector<std::string>& arguments);

}  // namespace outrider
