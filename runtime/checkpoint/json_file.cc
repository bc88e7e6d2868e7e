#include "runtime/checkpoint/json_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parser.hpp>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "outrider/error.h"

namespace outrider {

std::string ReadTextFile(const std::filesystem::path& file) {
  std::error_code ignored;
  if (std::filesystem::is_directory(file, ignored)) {
    throw Error(fmt::format("{}: is a folder, not a file", file.string()));
  }
  const std::ifstream in(file, std::ios::binary);
  if (!in) throw Error(fmt::format("{}: cannot be read: {}", file.string(), std::strerror(errno)));
  std::ostringstream buffer;
  buffer << in.rdbuf();
  std::string text = std::move(buffer).str();
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

boost::json::object ReadJsonObject(const std::filesystem::path& file) {
  const std::string text = ReadTextFile(file);
  boost::json::parser parser;
  boost::json::error_code error;
  const size_t read = parser.write(text, error);
  if (error) {
    const auto line = 1 + std::count(text.begin(), text.begin() + read, '\n');
    throw Error(fmt::format("{}:{}: not valid JSON: {}", file.string(), line, error.message()));
  }
  boost::json::value value = parser.release();
  if (!value.is_object()) throw Error(fmt::format("{}: not a JSON object", file.string()));
  return std::move(value.get_object());
}

}  // namespace outrider
