#include "runtime/checkpoint/json_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parser.hpp>

#include "outrider/error.h"

namespace outrider {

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
