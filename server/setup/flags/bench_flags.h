#pragma once

#include <span>

#include "server/setup/flags/bench_options.h"
#include "server/setup/flags/command_line.h"
#include "server/setup/flags/flags.h"

namespace outrider {

std::span<const FlagGroup> BenchFlagGroups();

// Reads the flags of `outrider bench`, and the API key's variables. Throws Error, naming the flag.
bench::Options ResolveBenchOptions(const CommandLine& command_line);

}  // namespace outrider
