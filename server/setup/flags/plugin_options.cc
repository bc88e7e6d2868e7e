#include "server/setup/flags/plugin_options.h"

#include <fmt/core.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <spdlog/spdlog.h>

#include <boost/json/serialize.hpp>
#include <memory>

#include "outrider/error.h"

namespace outrider {
namespace {

namespace protobuf = google::protobuf;

std::unique_ptr<protobuf::Message> NewMessage(const std::string& type) {
  const auto* descriptor = protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(type);
  if (descriptor == nullptr) throw Error(fmt::format("the plugin for {} is not installed", type));
  return std::unique_ptr<protobuf::Message>(
      protobuf::MessageFactory::generated_factory()->GetPrototype(descriptor)->New());
}

std::unique_ptr<protobuf::Message> Unpack(const protobuf::Any& options) {
  const std::string type = options.type_url().substr(options.type_url().rfind('/') + 1);
  std::unique_ptr<protobuf::Message> message = NewMessage(type);
  if (!options.UnpackTo(message.get()))
    throw Error(fmt::format("the options of {} are damaged", type));
  return message;
}

bool IsUtf8(const std::string& text) {
  return ParseJson(boost::json::serialize(boost::json::string(text))).has_value();
}

// A field within a copy of some options.
class Field {
 public:
  Field(const protobuf::Any& options, std::string_view path)
      : path_(path), root_(Unpack(options)), owner_(root_.get()) {
    for (size_t dot = 0; (dot = path.find('.')) != std::string_view::npos;) {
      owner_ = Access().MutableMessage(owner_, Find(path.substr(0, dot)));
      path.remove_prefix(dot + 1);
    }
    field_ = Find(path);
  }

  void Set(const std::string& value) {
    if (field_->type() == protobuf::FieldDescriptor::TYPE_STRING) {
      if (!IsUtf8(value)) throw Error(fmt::format("'{}' is not UTF-8 text", value));
      Access().SetString(owner_, field_, value);
    } else if (!protobuf::TextFormat::ParseFieldValueFromString(value, field_, owner_)) {
      throw Error(fmt::format("cannot set {} of {} to '{}'", path_, root_->GetTypeName(), value));
    }
  }

  protobuf::Message& Inner() { return *Access().MutableMessage(owner_, field_); }
  void Clear() { Access().ClearField(owner_, field_); }
  const protobuf::Message& Root() const { return *root_; }

 private:
  const protobuf::Reflection& Access() const { return *owner_->GetReflection(); }

  const protobuf::FieldDescriptor* Find(std::string_view name) const {
    const auto* field = owner_->GetDescriptor()->FindFieldByName(std::string(name));
    if (field == nullptr)
      throw Error(fmt::format("{} has no field {}", root_->GetTypeName(), path_));
    return field;
  }

  std::string_view path_;
  std::unique_ptr<protobuf::Message> root_;
  protobuf::Message* owner_;
  const protobuf::FieldDescriptor* field_ = nullptr;
};

}  // namespace

protobuf::Any MakeOptions(std::string_view type) {
  protobuf::Any options;
  options.PackFrom(*NewMessage(std::string(type)));
  return options;
}

bool HasType(const protobuf::Any& options, std::string_view type) {
  return options.type_url().ends_with(fmt::format("/{}", type));
}

void SetOption(protobuf::Any& options, std::string_view path, const std::string& value) {
  Field field(options, path);
  field.Set(value);
  options.PackFrom(field.Root());
}

std::vector<std::string_view> OptionNames(std::string_view type) {
  const protobuf::Descriptor& message = *NewMessage(std::string(type))->GetDescriptor();
  std::vector<std::string_view> names(message.field_count());
  for (int i = 0; i < message.field_count(); ++i) names[i] = message.field(i)->name();
  return names;
}

void SetOptionFromJson(protobuf::Any& options, const std::string& name, const FlagValue& value) {
  const std::unique_ptr<protobuf::Message> message = Unpack(options);
  const std::unique_ptr<protobuf::Message> one(message->New());
  const protobuf::FieldDescriptor* found = message->GetDescriptor()->FindFieldByName(name);
  if (found == nullptr) {
    throw Error(fmt::format("{} is no option of {}", value.source, message->GetTypeName()));
  }
  const protobuf::FieldDescriptor& field = *found;
  // A flag's value is text, whatever it was in JSON.
  const std::string text = value.Text();
  const bool is_string =
      field.cpp_type() == protobuf::FieldDescriptor::CPPTYPE_STRING && !field.is_repeated();
  const std::string json =
      is_string || !ParseJson(text) ? boost::json::serialize(boost::json::string(text)) : text;
  if (!protobuf::util::JsonStringToMessage(fmt::format(R"({{"{}": {}}})", name, json), one.get())
           .ok()) {
    throw Error(fmt::format("{} must be {}{}, not '{}'", value.source,
                            field.is_repeated() ? "a list of " : "of the type ", field.type_name(),
                            text));
  }
  message->MergeFrom(*one);
  options.PackFrom(*message);
}

void ClearOption(protobuf::Any& options, std::string_view path) {
  Field field(options, path);
  field.Clear();
  options.PackFrom(field.Root());
}

bool HasModelOption(const protobuf::Any& options) {
  const protobuf::FieldDescriptor* field =
      Unpack(options)->GetDescriptor()->FindFieldByName("model");
  return field != nullptr && !field->is_repeated() &&
         field->message_type() == ModelConfig::descriptor();
}

ModelConfig GetModelOption(const protobuf::Any& options) {
  return dynamic_cast<const ModelConfig&>(Field(options, "model").Inner());
}

protobuf::Any ConvertOptions(const protobuf::Any& options, std::string_view type) {
  const std::unique_ptr<protobuf::Message> from = Unpack(options);
  const std::unique_ptr<protobuf::Message> to = NewMessage(std::string(type));
  std::vector<const protobuf::FieldDescriptor*> fields;
  from->GetReflection()->ListFields(*from, &fields);
  for (const protobuf::FieldDescriptor* field : fields) {
    if (to->GetDescriptor()->FindFieldByName(field->name()) != nullptr) continue;
    spdlog::info("The proposer is {}, so its option {} has no effect", type, field->name());
    from->GetReflection()->ClearField(from.get(), field);
  }
  std::string text;
  if (!protobuf::TextFormat::PrintToString(*from, &text) ||
      !protobuf::TextFormat::ParseFromString(text, to.get())) {
    throw Error(fmt::format("the options of {} do not suit {}", from->GetTypeName(), type));
  }
  protobuf::Any converted;
  converted.PackFrom(*to);
  return converted;
}

protobuf::Any GetInnerOptions(const protobuf::Any& options, std::string_view path) {
  return dynamic_cast<const protobuf::Any&>(Field(options, path).Inner());
}

void SetInnerOptions(protobuf::Any& options, std::string_view path, const protobuf::Any& inner) {
  Field field(options, path);
  if (inner.type_url().empty()) {
    field.Clear();
  } else {
    field.Inner().CopyFrom(inner);
  }
  options.PackFrom(field.Root());
}

}  // namespace outrider
