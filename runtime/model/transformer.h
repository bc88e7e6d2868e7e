#pragma once

#include <memory>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/memory_needs.h"
#include "outrider/model.h"
#include "outrider/quantizer.h"
#include "runtime/model/device_spec.h"

namespace outrider {

// Loads a Llama-style decoder and records its passes. The checkpoint is not needed afterwards.
// Throws Error.
std::unique_ptr<Model> LoadTransformer(Device& device, const ModelShape& shape,
                                       const Checkpoint& checkpoint,
                                       std::unique_ptr<Quantizer> layer_loader,
                                       const ModelOptions& options);

// What LoadTransformer will allocate, given what its `layer_loader` will.
MemoryNeeds TransformerNeeds(const DeviceSpec& device, const ModelShape& shape,
                             const MemoryNeeds& layer_matrices, const ModelOptions& options);

}  // namespace outrider
