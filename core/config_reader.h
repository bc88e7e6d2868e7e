#pragma once

#include <filesystem>

#include "core/plugin_registry.h"
#include "outrider/config.pb.h"

namespace outrider {

// Reads a Config in text format or, if it starts with "{", in JSON. First loads the libraries that
// it names into `plugins`, since they define its option types; a relative path is looked for beside
// the file, then as the dynamic loader would. Throws Error, naming the file and the fault, which an
// unknown field or option type is.
Config ReadConfig(const std::filesystem::path& file, PluginRegistry& plugins);

}  // namespace outrider
