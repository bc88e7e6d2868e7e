#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "runtime/checkpoint/file_tensor.h"

namespace outrider {

// The tensors in the contents of a state dict that torch.save wrote, in PyTorch 1.6 or later.
// Nothing in the file is executed. Throws Error, naming `file`, if it holds anything else.
std::vector<FileTensor> ParseTorchFile(std::span<const std::byte> contents,
                                       const std::filesystem::path& file);

}  // namespace outrider
