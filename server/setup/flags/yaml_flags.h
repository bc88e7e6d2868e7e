#pragma once

#include <filesystem>
#include <vector>

#include "server/setup/flags/known_flags.h"

namespace outrider {

// By its name, as in vLLM.
bool IsYamlFile(const std::filesystem::path& file);

// Reads vLLM's kind of config file: a mapping from the names of flags to their values. Throws
// Error, naming the file and the line.
std::vector<GivenFlag> ReadYamlFlags(const std::filesystem::path& file);

}  // namespace outrider
