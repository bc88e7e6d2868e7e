#include "core/loader/config_reader.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor_database.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <boost/algorithm/string/split.hpp>
#include <string>
#include <vector>

#include "core/loader/nearest_name.h"
#include "outrider/error.h"

namespace outrider {
namespace {

namespace protobuf = google::protobuf;

enum class UnknownFields { kSkip, kRefuse };

const protobuf::Descriptor* FindType(const std::string& name) {
  return protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(name);
}

// Those of this program and of the loaded plugins.
std::vector<std::string> TypeNames() {
  std::vector<std::string> names;
  protobuf::DescriptorPool::internal_generated_database()->FindAllMessageNames(&names);
  std::erase_if(names, [](const std::string& name) { return name.starts_with("google."); });
  return names;
}

std::string TypeInUrl(const std::string& url) { return url.substr(url.rfind('/') + 1); }

std::string SuggestType(const std::string& typed) {
  const std::vector<std::string> names = TypeNames();
  // The right name in a wrong package is nearer than its letters say.
  const std::string ending = "." + typed.substr(typed.rfind('.') + 1);
  for (const std::string& name : names) {
    if (name != typed && name.ends_with(ending)) return fmt::format("; did you mean '{}'?", name);
  }
  return SuggestNearest(typed, names);
}

std::string SuggestField(const std::string& typed, const protobuf::Descriptor& type) {
  std::vector<std::string> names;
  names.reserve(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names.push_back(type.field(i)->name());
  return SuggestNearest(typed, names);
}

std::string SuggestChoice(const std::string& typed, const protobuf::FieldDescriptor* field) {
  if (field == nullptr || field->enum_type() == nullptr) return "";
  const protobuf::EnumDescriptor& type = *field->enum_type();
  std::vector<std::string> names;
  names.reserve(type.value_count());
  for (int i = 0; i < type.value_count(); ++i) names.push_back(type.value(i)->name());
  return SuggestNearest(typed, names);
}

// The text parser says what it did not know only in its message, between quotation marks.
std::string SuggestForText(const std::string& message) {
  std::vector<std::string> parts;
  boost::split(parts, message, [](char letter) { return letter == '"'; });
  if (parts.size() >= 3 && parts[0] == "Could not find type ") {
    return SuggestType(TypeInUrl(parts[1]));
  }
  if (parts.size() != 5) return "";
  if (parts[2] == " has no field named " && FindType(parts[1]) != nullptr) {
    return SuggestField(parts[3], *FindType(parts[1]));
  }
  if (parts[0] != "Unknown enumeration value of ") return "";
  for (const std::string& type : TypeNames()) {
    std::string suggestion = SuggestChoice(parts[1], FindType(type)->FindFieldByName(parts[3]));
    if (!suggestion.empty()) return suggestion;
  }
  return "";
}

// The JSON parser's messages do not say in which type it failed, so this looks for the place.
// Returns what is wrong with a name in `value`, or nothing.
std::string FindUnknownName(const protobuf::Value& value, const protobuf::Descriptor* type) {
  for (const protobuf::Value& item : value.list_value().values()) {
    if (std::string fault = FindUnknownName(item, type); !fault.empty()) return fault;
  }
  const auto& members = value.struct_value().fields();
  const bool packed = type == protobuf::Any::descriptor() && members.contains("@type");
  if (packed) {
    const std::string name = TypeInUrl(members.at("@type").string_value());
    type = FindType(name);
    if (type == nullptr) {
      return fmt::format("unknown type \"{}\"{}", name, SuggestType(name));
    }
  }
  if (type->full_name().starts_with("google.")) return "";
  for (const auto& [key, member] : members) {
    if (packed && key == "@type") continue;
    const protobuf::FieldDescriptor* field = type->FindFieldByName(key);
    if (field == nullptr) field = type->FindFieldByCamelcaseName(key);
    if (field == nullptr) {
      return fmt::format("{} has no field named \"{}\"{}", type->full_name(), key,
                         SuggestField(key, *type));
    }
    if (field->message_type() != nullptr && !field->is_map()) {
      if (std::string fault = FindUnknownName(member, field->message_type()); !fault.empty()) {
        return fault;
      }
    } else if (field->enum_type() != nullptr && member.has_string_value() &&
               field->enum_type()->FindValueByName(member.string_value()) == nullptr) {
      return fmt::format("{} cannot be \"{}\"{}", key, member.string_value(),
                         SuggestChoice(member.string_value(), field));
    }
  }
  return "";
}

class FirstError : public protobuf::io::ErrorCollector {
 public:
  void AddError(int line, int column, const std::string& message) override {
    if (!text_.empty()) return;
    text_ = fmt::format("{}:{}: {}", line + 1, column + 1, message);
    if (text_.ends_with('.')) text_.pop_back();
    text_ += SuggestForText(message);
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
  std::string message;
  protobuf::Value document;
  if (unknown == UnknownFields::kRefuse &&
      protobuf::util::JsonStringToMessage(text, &document).ok()) {
    message = FindUnknownName(document, out.GetDescriptor());
  }
  if (message.empty()) message = std::string(status.message());
  std::ranges::replace(message, '\n', ' ');
  throw Error(fmt::format("{}: {}", file.string(), message));
}

}  // namespace

Config ParseConfig(const std::filesystem::path& file, const std::string& text,
                   PluginRegistry& plugins) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  const auto parse = first != std::string::npos && text[first] == '{' ? ParseJson : ParseText;

  PluginList list;
  parse(file, text, UnknownFields::kSkip, list);
  for (std::string& library : *list.mutable_plugins()) {
    const std::filesystem::path beside = std::filesystem::absolute(file).parent_path() / library;
    std::error_code ignored;
    if (std::filesystem::exists(beside, ignored)) library = beside;
    plugins.Load(library);
  }

  Config config;
  parse(file, text, UnknownFields::kRefuse, config);
  *config.mutable_plugins() = list.plugins();
  return config;
}

std::string PrintConfig(const Config& config) {
  protobuf::TextFormat::Printer printer;
  printer.SetExpandAny(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  printer.PrintToString(config, &text);
  return text;
}

}  // namespace outrider
