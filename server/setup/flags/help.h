#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/setup/flags/flags.h"

namespace outrider {

// The flags that a command's own help lists. Those that several commands share are serve's.
std::vector<FlagGroup> OwnFlagGroups(Command command);

// What --help prints. With no command, the list of them.
std::string HelpText(std::optional<Command> command);

}  // namespace outrider
