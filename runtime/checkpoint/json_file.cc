#include "runtime/checkpoint/json_file.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <boost/json/parser.hpp>

#include "outrider/error.h"

namespace outrider {
namespace {

[[noreturn]] void FailAt(const std::filesystem::path& file, std::string_view text, size_t offset,
                         std::string_view problem) {
  const auto line = 1 + std::ranges::count(text.substr(0, offset), '\n');
  throw Error(fmt::format("{}:{}: {}", file.string(), line, problem));
}

}  // namespace

std::string ReadUtf8File(const std::filesystem::path& file) {
  std::string text = ReadTextFile(file);
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (size_t at = 0; at < text.size();) {
    utf8proc_int32_t code = 0;
    const auto size = bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, text.size() - at, &code);
    if (size < 0) FailAt(file, text, at, "not UTF-8: save the file in that encoding");
    at += size;
  }
  return text;
}

boost::json::object ReadJsonObject(const std::filesystem::path& file) {
  const std::string text = ReadUtf8File(file);
  boost::json::parser parser;
  boost::json::error_code error;
  const size_t read = parser.write(text, error);
  if (error) FailAt(file, text, read, "not valid JSON: " + error.message());
  boost::json::value value = parser.release();
  if (!value.is_object()) throw Error(fmt::format("{}: not a JSON object", file.string()));
  return std::move(value.get_object());
}

}  // namespace outrider
