#include "runtime/library/weight_format.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <vector>

#include "outrider/error.h"
#include "runtime/checkpoint/weights.h"
#include "runtime/library/module_owner.h"
#include "runtime/network/dense_loader.h"

namespace outrider {

using google::protobuf::Any;

// By a field of that name, which any quantizer's options may have.
bool WeightFormat::AsksForHead() const {
  namespace protobuf = google::protobuf;
  if (!config_.has_quantizer()) return false;
  const Any& options = config_.quantizer();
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

QuantizerNeeds WeightFormat::Needs(const DeviceSpec& device, std::span<const WeightStack> stacks,
                                   const LinearUse& use, DType stored) const {
  if (!config_.has_quantizer() || stacks.empty())
    return DenseLoader::Describe(stacks, device, stored);
  const QuantizerNeeds needs = NeedsOf(config_.quantizer(), Describe(device, stacks, use, stored));
  if (!needs.loads_experts && std::ranges::any_of(stacks, &WeightStack::experts)) {
    throw Error(fmt::format("{} has experts, which the quantizer {} cannot load", config_.path(),
                            PluginRegistry::TypeName(config_.quantizer())));
  }
  return needs;
}

size_t WeightFormat::UnquantizedBytes(const DeviceSpec& device, std::span<const WeightStack> stacks,
                                      const Checkpoint& tensors, DType stored) const {
  if (!IsStored()) return 0;
  std::vector<WeightStack> floats(stacks.begin(), stacks.end());
  for (WeightStack& stack : floats) {
    stack.experts = 0;  // Only some of them may be left.
    std::erase_if(stack.modules, [&](const WeightModule& module) {
      return !tensors.Has(module.name + ".weight") || IsStoredQuantized(tensors, module.name);
    });
  }
  std::erase_if(floats, [](const WeightStack& stack) { return stack.modules.empty(); });
  if (floats.empty()) return 0;
  const size_t real = DenseLoader::Describe(floats, device, stored).memory.weight_bytes;
  return real - std::min(real, Needs(device, floats, {1}, stored).memory.weight_bytes);
}

std::unique_ptr<Quantizer> WeightFormat::Loader(Device& device, std::span<const WeightStack> stacks,
                                                const LinearUse& use, DType stored) const {
  if (!config_.has_quantizer() || stacks.empty())
    return std::make_unique<DenseLoader>(device.Ops(), use);
  return Make(device, config_.quantizer(),
              Describe({device.Kind(), device.ActivationType()}, stacks, use, stored));
}

MemoryNeeds WeightFormat::WithHead(MemoryNeeds needs, const DeviceSpec& device,
                                   const nn::Blueprint& blueprint, const PassLimits& limits,
                                   bool is_quantized, DType stored) const {
  const auto head = DescribeHead(device, blueprint, limits, is_quantized);
  if (!head) return needs;
  needs.weight_bytes -= DenseLoader::Describe(head->stacks, device, stored).memory.weight_bytes;
  return needs += NeedsOf(HeadOptions(blueprint), *head).memory;
}

std::unique_ptr<Quantizer> WeightFormat::HeadLoader(Device& device, const nn::Blueprint& blueprint,
                                                    const PassLimits& limits,
                                                    bool is_quantized) const {
  const auto head =
      DescribeHead({device.Kind(), device.ActivationType()}, blueprint, limits, is_quantized);
  return head ? Make(device, HeadOptions(blueprint), *head) : nullptr;
}

QuantizerDescribeContext WeightFormat::Describe(const DeviceSpec& device,
                                                std::span<const WeightStack> stacks,
                                                const LinearUse& use, DType stored) const {
  return {.stacks = stacks,
          .use = use,
          .device_kind = device.kind,
          .dense_weight_bytes = device.WeightBytes(stored),
          .stored_format = stored_format_};
}

std::optional<QuantizerDescribeContext> WeightFormat::DescribeHead(const DeviceSpec& device,
                                                                   const nn::Blueprint& blueprint,
                                                                   const PassLimits& limits,
                                                                   bool is_quantized) const {
  const bool goes_with_layers = config_.has_quantizer() && (is_quantized || AsksForHead());
  if (blueprint.own_head == nn::kNone || (blueprint.head_quantizer == nullptr && !goes_with_layers))
    return std::nullopt;
  QuantizerDescribeContext context =
      Describe(device, {&blueprint.tables[blueprint.own_head], 1},
               {device.RowBucket(limits.logit_rows), /*float_output=*/true}, DType::kFloat32);
  if (!is_quantized) context.stored_format = "";
  return context;
}

const Any& WeightFormat::HeadOptions(const nn::Blueprint& blueprint) const {
  return blueprint.head_quantizer != nullptr ? *blueprint.head_quantizer : config_.quantizer();
}

const QuantizerFactory& WeightFormat::Factory(const Any& options) const {
  return plugins_.Find<QuantizerFactory>(options, "quantizer");
}

QuantizerNeeds WeightFormat::NeedsOf(const Any& options,
                                     const QuantizerDescribeContext& context) const {
  try {
    return Factory(options).describe(options, context);
  } catch (const Error& error) {
    throw Error(config_.path() + ": " + error.what());
  }
}

std::unique_ptr<Quantizer> WeightFormat::Make(Device& device, const Any& options,
                                              const QuantizerDescribeContext& context) const {
  return std::make_unique<ModuleOwner>(Factory(options).create(options, {context, device}),
                                       PluginRegistry::TypeName(options));
}

}  // namespace outrider
