#include "core/config_reader.h"

#include <fmt/core.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <string>

#include "core/text_file.h"
#include "outrider/error.h"

namespace outrider {
namespace {

namespace protobuf = google::protobuf;

enum class UnknownFields { kSkip, kRefuse };

class FirstError : public protobuf::io::ErrorCollector {
 public:
  void AddError(int line, int column, const std::string& message) override {
    if (text_.empty()) text_ = fmt::format("{}:{}: {}", line + 1, column + 1, message);
  }
  const std::string& Text() const { return text_; }

 private:
  std::string text_;
};

void ParseText(const std::filesystem::path& file, const std::string& text, UnknownFields unknown,
               protobuf::Message& out) {
  FirstError error;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.AllowUnknownField(unknown == UnknownFields::kSkip);
  parser.SetRecursionLimit(100);
  if (!parser.ParseFromString(text, &out)) {
    throw Error(fmt::format("{}:{}", file.string(), error.Text()));
  }
}

void ParseJson(const std::filesystem::path& file, const std::string& text, UnknownFields unknown,
               protobuf::Message& out) {
  protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = unknown == UnknownFields::kSkip;
  const auto status = protobuf::util::JsonStringToMessage(text, &out, options);
  if (status.ok()) return;
  std::string message(status.message());
  std::ranges::replace(message, '\n', ' ');
  throw Error(fmt::format("{}: {}", file.string(), message));
}

}  // namespace

Config ReadConfig(const std::filesystem::path& file, PluginRegistry& plugins) {
  const std::string text = ReadTextFile(file);
  const size_t first = text.find_first_not_of(" \t\r\n");
  const auto parse = first != std::string::npos && text[first] == '{' ? ParseJson : ParseText;

  PluginList list;
  parse(file, text, UnknownFields::kSkip, list);
  for (const std::filesystem::path library : list.plugins()) {
    const std::filesystem::path beside = std::filesystem::absolute(file).parent_path() / library;
    std::error_code ignored;
    plugins.Load(std::filesystem::exists(beside, ignored) ? beside : library);
  }

  Config config;
  parse(file, text, UnknownFields::kRefuse, config);
  return config;
}

}  // namespace outrider
