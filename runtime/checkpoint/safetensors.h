#pragma once

#include <filesystem>
#include <memory>

#include "outrider/checkpoint.h"

namespace outrider {

// Maps a folder's model.safetensors, or else the shards that model.safetensors.index.json names.
// The files must not change while the checkpoint lives. Every header is checked here: throws Error
// with the file, the tensor and the cause.
std::unique_ptr<Checkpoint> OpenSafetensors(const std::filesystem::path& folder);

}  // namespace outrider
