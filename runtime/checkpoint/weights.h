#pragma once

#include <filesystem>
#include <memory>

#include "outrider/checkpoint.h"

namespace outrider {

// Maps the first that a folder has of model.safetensors, the shards in its index, pytorch_model.bin
// and the shards in its index. The files must not change while the checkpoint lives. Every header
// is checked here: throws Error with the file, the tensor and the cause.
std::unique_ptr<Checkpoint> OpenWeights(const std::filesystem::path& folder);

// Whether OpenWeights would succeed.
bool HasWeights(const std::filesystem::path& folder);

}  // namespace outrider
