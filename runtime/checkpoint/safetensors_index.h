#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace outrider {

// Where a model has both, transformers loads the single file.
inline constexpr const char* kSafetensorsFile = "model.safetensors";
inline constexpr const char* kSafetensorsIndexFile = "model.safetensors.index.json";

struct SafetensorsIndex {
  // File names, each sure to stay inside the index's folder.
  std::set<std::string> shards;
  std::map<std::string, std::string> shard_of_tensor;
};

// Reads a folder's model.safetensors.index.json. Throws Error, naming the file and the entry.
SafetensorsIndex ReadSafetensorsIndex(const std::filesystem::path& folder);

}  // namespace outrider
