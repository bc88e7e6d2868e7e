#pragma once

#include <boost/json/value.hpp>
#include <filesystem>

#include "core/text_file.h"

namespace outrider {

// Reads a file that holds one JSON object. Throws Error, naming the file and the fault's line.
boost::json::object ReadJsonObject(const std::filesystem::path& file);

}  // namespace outrider
