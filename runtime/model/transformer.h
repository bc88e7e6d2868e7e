#pragma once

#include <memory>
#include <string>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/memory_needs.h"
#include "outrider/model.h"
#include "outrider/quantizer.h"
#include "runtime/exchange.h"
#include "runtime/model/device_spec.h"
#include "runtime/parallel/shard.h"

namespace outrider {

struct TransformerParts {
  Device& device;
  const Shard& shard;
  // Not needed after loading.
  const Checkpoint& checkpoint;
  std::unique_ptr<Quantizer> layer_loader;
  // Null for one rank. It must outlive the model.
  Exchange* exchange = nullptr;
  // What the log calls the load, if it takes long.
  std::string task;
};

// Loads a shard of a Llama-style decoder, with no help from other ranks. Throws Error.
//
// With several ranks, each makes every call but Embed, with the same rows. Tokens, the matrices of
// OutputHead and all results count only on rank 0.
std::unique_ptr<Model> LoadTransformer(TransformerParts parts, const ModelOptions& options);

// Runs every bucket once, on the null page, so that no step records a graph or loads a kernel.
void WarmUp(Model& model, Device& device, const PassLimits& limits);

// Throws Error for a batch whose tokens or logit rows do not fit its layout or the limits.
void CheckTokensAndLogitRows(const ForwardBatch& batch, const PassLimits& limits);

// What LoadTransformer will allocate, given what its `layer_loader` will.
MemoryNeeds TransformerNeeds(const DeviceSpec& device, const Shard& shard,
                             const MemoryNeeds& layer_matrices, const ModelOptions& options);

}  // namespace outrider
