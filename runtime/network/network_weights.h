#pragma once

#include <memory>
#include <string>
#include <vector>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/device_sizes.h"
#include "outrider/linear.h"
#include "outrider/quantizer.h"
#include "runtime/network/blueprint.h"
#include "runtime/network/expert_lists.h"

namespace outrider::nn {

struct WeightSource {
  // Not needed after loading.
  const Checkpoint& checkpoint;
  // Makes the Blueprint's matrices.
  std::unique_ptr<Quantizer> quantizer;
  // What the log calls the load, if it takes long.
  std::string task;
  // Makes the Blueprint's own_head. If null, that is loaded as floats.
  std::unique_ptr<Quantizer> head_quantizer;
  // The target's tensors, if the Blueprint copies its head.
  const Checkpoint* target = nullptr;
};

// The weights that a Blueprint lists, on a device and in its order.
struct NetworkWeights {
  // Of all but the matrices, which are the quantizer's to count, from tensors of type `stored`. The
  // output head counts as floats.
  static size_t Bytes(const Blueprint& blueprint, const DeviceSizes& sizes, DType stored);

  // Throws Error for a tensor that is missing or misshapen.
  NetworkWeights(const Blueprint& blueprint, Device& device, WeightSource source,
                 const PassLimits& limits, const ExpertLists& lists);

  // Null for kNone.
  const float* Vector(int index) const { return index == kNone ? nullptr : vectors[index].Data(); }

  // A table as an output head.
  Linear& Head(int table) const { return tables[table] ? *tables[table] : *quantized_head; }

  // First, since they must outlive their matrices.
  std::unique_ptr<Quantizer> quantizer;
  std::unique_ptr<Quantizer> head_quantizer;
  // Null in the place of the quantized head.
  std::vector<std::unique_ptr<DenseLinear>> tables;
  std::unique_ptr<Linear> quantized_head;
  std::vector<std::unique_ptr<Linear>> matrices;
  std::vector<DeviceArray<float>> vectors;
  std::vector<float> scalars;
  std::vector<DeviceMatrix> delta_gates;
  // One for each mixture.
  std::vector<DeviceMatrix> routers;
  // With their stored scales.
  std::vector<AttentionShape> caches;
};

}  // namespace outrider::nn
