#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "outrider/checkpoint.h"

namespace outrider {

struct SafetensorsEntry {
  // Its bytes point into the file's.
  StoredTensor tensor;
  // As the format spells it, such as "F8_E4M3". A static string.
  std::string_view type_name;
};

// The tensors in the contents of a safetensors file. Throws Error, naming `file`, unless they are
// well formed and cover its data exactly.
std::vector<SafetensorsEntry> ParseSafetensors(std::span<const std::byte> contents,
                                               const std::filesystem::path& file);

}  // namespace outrider
