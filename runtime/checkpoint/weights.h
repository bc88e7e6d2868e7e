#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "outrider/checkpoint.h"

namespace outrider {

// Maps the first that a folder has of model.safetensors, the shards in its index, pytorch_model.bin
// and the shards in its index. The files must not change while the checkpoint lives. Every header
// is checked here: throws Error with the file, the tensor and the cause.
std::unique_ptr<Checkpoint> OpenWeights(const std::filesystem::path& folder);

// Whether OpenWeights would succeed.
bool HasWeights(const std::filesystem::path& folder);

// Whether a module, such as "lm_head", has codes in the place of 16 or 32-bit floats.
bool IsStoredQuantized(const Checkpoint& checkpoint, const std::string& module);

}  // namespace outrider
