#pragma once

#include <filesystem>
#include <vector>

#include "server/setup/flags/known_flags.h"
#include "server/setup/flags/refusals.h"

namespace outrider {

// By its name, as in vLLM.
bool IsYamlFile(const std::filesystem::path& file);

// Reads vLLM's kind of config file: a mapping from the names of flags to their values. An entry
// that is wrong is refused, and a file that is wrong throws Error. Both name the file and the line.
std::vector<GivenFlag> ReadYamlFlags(const std::filesystem::path& file, Refusals& refusals);

}  // namespace outrider
