#pragma once

#include <boost/json/value.hpp>
#include <filesystem>
#include <string>

#include "core/loader/text_file.h"

namespace outrider {

// As ReadTextFile, but also throws Error, naming the line, if the file is not UTF-8.
std::string ReadUtf8File(const std::filesystem::path& file);

// Reads a file that holds one JSON object. Throws Error, naming the file and the fault's line.
boost::json::object ReadJsonObject(const std::filesystem::path& file);

}  // namespace outrider
