#include "server/commands/bench/result_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>
#include <unistd.h>

#include <boost/json/parse.hpp>
#include <cerrno>
#include <cstring>

#include "outrider/error.h"
#include "runtime/checkpoint/files.h"
#include "server/commands/bench/text.h"

namespace outrider::bench {
namespace {

namespace fs = std::filesystem;
namespace util = google::protobuf::util;

constexpr std::string_view kPrefix = "bench-";

}  // namespace

fs::path FindResult(const fs::path& file_or_folder) {
  std::error_code error;
  if (!fs::is_directory(file_or_folder, error)) return file_or_folder;
  fs::path latest;
  for (const auto& entry : fs::directory_iterator(file_or_folder, error)) {
    const fs::path& path = entry.path();
    if (path.extension() != ".json" || !path.stem().string().starts_with(kPrefix)) continue;
    if (latest.stem() < path.stem()) latest = path;
  }
  if (latest.empty()) throw Error(file_or_folder.string() + ": holds no result of outrider bench");
  return latest;
}

Result ReadResult(const fs::path& file) {
  const std::string text = ReadAnyText(file);
  boost::json::error_code ignored;
  const boost::json::value root = boost::json::parse(text, ignored);
  const boost::json::value* version = root.find_pointer("/format_version", ignored);
  if (version == nullptr || !version->is_int64() || version->get_int64() < 1) {
    throw Error(file.string() + ": is not the JSON result of outrider bench");
  }
  if (version->get_int64() > kFormatVersion) {
    throw Error(fmt::format("{}: has format {}, which needs a later Outrider", file.string(),
                            version->get_int64()));
  }
  util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  Result result;
  if (const auto status = util::JsonStringToMessage(text, &result, options); !status.ok()) {
    throw Error(fmt::format("{}: is damaged: {}", file.string(), OneLine(status.ToString())));
  }
  return result;
}

void PrepareFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error || access(folder.c_str(), W_OK | X_OK) != 0) {
    throw Error(fmt::format("{}: cannot be written: {}", folder.string(),
                            error ? error.message() : std::strerror(errno)));
  }
}

fs::path WriteResult(const Result& result, const std::string& page, const fs::path& folder) {
  util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string text;
  if (const auto status = util::MessageToJsonString(result, &text, options); !status.ok()) {
    throw Error("the result cannot be written as JSON: " + status.ToString());
  }
  std::string time = result.started_at();
  std::erase_if(time, [](char letter) { return letter == '-' || letter == ':'; });
  fs::path stem = folder / fmt::format("{}{}", kPrefix, time);
  const auto with = [&](const char* ending) { return fs::path(stem).concat(ending); };
  for (int copy = 2; IsListed(with(".json")) || IsListed(with(".html")); ++copy) {
    stem = folder / fmt::format("{}{}-{:02}", kPrefix, time, copy);
  }
  File(with(".json"), O_WRONLY | O_CREAT | O_EXCL).Write(text);
  File(with(".html"), O_WRONLY | O_CREAT | O_EXCL).Write(page);
  return with(".json");
}

}  // namespace outrider::bench
