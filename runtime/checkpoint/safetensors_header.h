#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "runtime/checkpoint/file_tensor.h"

namespace outrider {

// The tensors in the contents of a safetensors file. Throws Error, naming `file`, unless they are
// well formed and cover its data exactly.
std::vector<FileTensor> ParseSafetensors(std::span<const std::byte> contents,
                                         const std::filesystem::path& file);

}  // namespace outrider
