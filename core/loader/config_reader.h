#pragma once

#include <filesystem>
#include <string>

#include "core/loader/plugin_registry.h"
#include "outrider/config.pb.h"

namespace outrider {

// Reads the text of `file`: a Config in text format or, if it starts with "{", in JSON. First loads
// the libraries that it names into `plugins`, since they define its option types; a relative path
// is looked for beside the file, and then given in full in the result, or else as the dynamic
// loader would. Throws Error, naming the file and the fault; for an unknown field, choice or option
// type, also the nearest one.
Config ParseConfig(const std::filesystem::path& file, const std::string& text,
                   PluginRegistry& plugins);

// In text format, which ParseConfig takes back. The config's plugins must be loaded.
std::string PrintConfig(const Config& config);

}  // namespace outrider
