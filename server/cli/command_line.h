#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/cli/flag_value.h"
#include "server/cli/settings.h"

namespace outrider {

class PluginRegistry;

enum class Command { kHelp, kVersion, kServe, kGenerate };

struct CommandLine {
  Command command = Command::kHelp;
  // By the flag's name. A positional argument appears as the flag that it stands for.
  std::map<std::string, FlagValue> flags;
};

// Sorts the program's arguments, its name left out, into flags. Throws Error, naming any that is
// unknown, repeated, short of a value or meant for another command.
CommandLine ParseCommandLine(const std::vector<std::string>& arguments);

// Reads the --config file, if any, and applies the other flags over it. `plugins` must hold the
// shipped plugins, and gains those that the file names. Throws Error, naming the flag or field.
Settings ResolveSettings(const CommandLine& command_line, PluginRegistry& plugins);

std::string HelpText();

}  // namespace outrider
