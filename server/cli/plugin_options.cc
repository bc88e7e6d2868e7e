#include "server/cli/plugin_options.h"

#include <fmt/core.h>
#include <google/protobuf/text_format.h>

#include <boost/json/serialize.hpp>
#include <memory>

#include "outrider/error.h"
#include "server/cli/flag_value.h"

namespace outrider {
namespace {

namespace protobuf = google::protobuf;

std::unique_ptr<protobuf::Message> NewMessage(const std::string& type) {
  const auto* descriptor = protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(type);
  if (descriptor == nullptr) throw Error(fmt::format("the plugin for {} is not installed", type));
  return std::unique_ptr<protobuf::Message>(
      protobuf::MessageFactory::generated_factory()->GetPrototype(descriptor)->New());
}

bool IsUtf8(const std::string& text) {
  return ParseJson(boost::json::serialize(boost::json::string(text))).has_value();
}

bool SetField(protobuf::Message& message, std::string_view path, const std::string& value) {
  const size_t dot = path.find('.');
  const auto* field = message.GetDescriptor()->FindFieldByName(std::string(path.substr(0, dot)));
  if (field == nullptr) return false;
  const protobuf::Reflection& reflection = *message.GetReflection();
  if (dot != std::string_view::npos) {
    return SetField(*reflection.MutableMessage(&message, field), path.substr(dot + 1), value);
  }
  if (field->type() != protobuf::FieldDescriptor::TYPE_STRING) {
    return protobuf::TextFormat::ParseFieldValueFromString(value, field, &message);
  }
  if (!IsUtf8(value)) throw Error(fmt::format("'{}' is not UTF-8 text", value));
  reflection.SetString(&message, field, value);
  return true;
}

}  // namespace

protobuf::Any MakeOptions(std::string_view type) {
  protobuf::Any options;
  options.PackFrom(*NewMessage(std::string(type)));
  return options;
}

void SetOption(protobuf::Any& options, std::string_view path, const std::string& value) {
  const std::string type = options.type_url().substr(options.type_url().rfind('/') + 1);
  const std::unique_ptr<protobuf::Message> message = NewMessage(type);
  if (!options.UnpackTo(message.get()) || !SetField(*message, path, value)) {
    throw Error(fmt::format("cannot set {} of {} to '{}'", path, type, value));
  }
  options.PackFrom(*message);
}

}  // namespace outrider
