#include "runtime/library/head_quantizing.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <memory>

#include "core/loader/plugin_registry.h"

namespace outrider {

bool AsksForOutputHead(const google::protobuf::Any& options) {
  namespace protobuf = google::protobuf;
  const protobuf::Descriptor* type =
      protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(
          PluginRegistry::TypeName(options));
  const protobuf::FieldDescriptor* field =
      type != nullptr ? type->FindFieldByName("quantize_output_head") : nullptr;
  if (field == nullptr || field->is_repeated() ||
      field->type() != protobuf::FieldDescriptor::TYPE_BOOL) {
    return false;
  }
  const std::unique_ptr<protobuf::Message> message(
      protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
  return options.UnpackTo(message.get()) && message->GetReflection()->GetBool(*message, field);
}

}  // namespace outrider
