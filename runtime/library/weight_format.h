#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/loader/plugin_registry.h"
#include "outrider/config.pb.h"
#include "outrider/quantizer.h"
#include "runtime/library/device_spec.h"
#include "runtime/network/blueprint.h"

namespace outrider {

// Plans and makes what loads one model's matrices: its quantizer, or the loader of plain floats.
// `plugins` and `config` must outlive it. All of it throws Error for what the quantizer refuses.
class WeightFormat {
 public:
  // `stored_format` is as in QuantizerDescribeContext.
  WeightFormat(const PluginRegistry& plugins, const ModelConfig& config, std::string stored_format)
      : plugins_(plugins), config_(config), stored_format_(std::move(stored_format)) {}

  // Whether the checkpoint is quantized already.
  bool IsStored() const { return !stored_format_.empty(); }
  // Whether its quantizer is told to take an output head of floats too.
  bool AsksForHead() const;

  // For the layers' matrices, whose floats are of type `stored`.
  QuantizerNeeds Needs(const DeviceSpec& device, std::span<const WeightStack> stacks,
                       const LinearUse& use, DType stored) const;
  // What Needs leaves out for modules that `tensors` has as floats, whatever its format's rules
  // say.
  size_t UnquantizedBytes(const DeviceSpec& device, std::span<const WeightStack> stacks,
                          const Checkpoint& tensors, DType stored) const;
  std::unique_ptr<Quantizer> Loader(Device& device, std::span<const WeightStack> stacks,
                                    const LinearUse& use, DType stored) const;

  // The output head has a quantizer of its own, since it has other rows and gives float32.
  // `is_quantized` tells how it is stored, and `needs` counts it as floats of type `stored`.
  MemoryNeeds WithHead(MemoryNeeds needs, const DeviceSpec& device, const nn::Blueprint& blueprint,
                       const PassLimits& limits, bool is_quantized, DType stored) const;
  // Null if the head stays floats.
  std::unique_ptr<Quantizer> HeadLoader(Device& device, const nn::Blueprint& blueprint,
                                        const PassLimits& limits, bool is_quantized) const;

 private:
  QuantizerDescribeContext Describe(const DeviceSpec& device, std::span<const WeightStack> stacks,
                                    const LinearUse& use, DType stored) const;
  std::optional<QuantizerDescribeContext> DescribeHead(const DeviceSpec& device,
                                                       const nn::Blueprint& blueprint,
                                                       const PassLimits& limits,
                                                       bool is_quantized) const;
  const google::protobuf::Any& HeadOptions(const nn::Blueprint& blueprint) const;
  const QuantizerFactory& Factory(const google::protobuf::Any& options) const;
  QuantizerNeeds NeedsOf(const google::protobuf::Any& options,
                         const QuantizerDescribeContext& context) const;
  std::unique_ptr<Quantizer> Make(Device& device, const google::protobuf::Any& options,
                                  const QuantizerDescribeContext& context) const;

  const PluginRegistry& plugins_;
  const ModelConfig& config_;
  std::string stored_format_;
};

}  // namespace outrider
