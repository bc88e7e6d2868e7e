#pragma once

#include <span>

#include "server/setup/flags/chat_options.h"
#include "server/setup/flags/command_line.h"
#include "server/setup/flags/flags.h"

namespace outrider {

std::span<const FlagGroup> ChatFlagGroups();

// Reads the flags of `outrider chat`, and the API key's variables. Throws Error, naming the flags.
ChatOptions ResolveChatOptions(const CommandLine& command_line);

}  // namespace outrider
