#pragma once

#include <span>

#include "server/bench/options.h"
#include "server/cli/command_line.h"
#include "server/cli/flags.h"

namespace outrider {

std::span<const FlagGroup> BenchFlagGroups();

// Reads the flags of `outrider bench`, and the API key's variables. Throws Error, naming the flag.
bench::Options ResolveBenchOptions(const CommandLine& command_line);

}  // namespace outrider
