#pragma once

#include <boost/json/value.hpp>
#include <filesystem>
#include <string>

namespace outrider {

// Reads a whole text file, less any UTF-8 byte-order mark. Throws Error, naming the file.
std::string ReadTextFile(const std::filesystem::path& file);

// Reads a file that holds one JSON object. Throws Error, naming the file and the fault's line.
boost::json::object ReadJsonObject(const std::filesystem::path& file);

}  // namespace outrider
