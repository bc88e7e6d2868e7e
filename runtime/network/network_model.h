#pragma once

#include <memory>

#include "outrider/model.h"
#include "runtime/network/device_network.h"

namespace outrider::nn {

// These take the Blueprint of a whole model. It has one Embedding, its last block is an OutputHead,
// and its one pass wants that head's input and then the taps.

// What LoadModel will allocate, besides the quantizer's matrices.
MemoryNeeds ModelNeeds(const Blueprint& blueprint, const ModelOptions& options,
                       const DeviceSizes& sizes);

// Loads one rank's part, with no help from the others. Throws Error.
//
// With several ranks, each makes every call but Embed, with the same rows. Tokens, the matrices of
// OutputHead and all results count only on rank 0.
std::unique_ptr<Model> LoadModel(const Blueprint& blueprint, WeightSource source,
                                 const Surroundings& surroundings);

// Runs every bucket once, on the null page, so that no step records a graph or loads a kernel.
void WarmUp(Model& model, Device& device, const PassLimits& limits);

// Throws Error for a batch whose tokens or logit rows do not fit its layout or the limits.
void CheckTokensAndLogitRows(const ForwardBatch& batch, const PassLimits& limits);

}  // namespace outrider::nn
