#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace outrider {

// What one format's files are called. Where a model has both, transformers loads the single file.
struct WeightFiles {
  const char* single;
  const char* index;
  const char* shard_extension;
};

inline constexpr WeightFiles kSafetensorsFiles{"model.safetensors", "model.safetensors.index.json",
                                               ".safetensors"};
inline constexpr WeightFiles kTorchFiles{"pytorch_model.bin", "pytorch_model.bin.index.json",
                                         ".bin"};
// In order of preference.
inline constexpr std::array kWeightFiles{kSafetensorsFiles, kTorchFiles};

// For the message about a model that has none of these files.
inline constexpr const char* kNoWeights =
    "has no model.safetensors or pytorch_model.bin, nor an index of shards";

struct ShardIndex {
  // File names, each sure to stay inside the index's folder.
  std::set<std::string> shards;
  std::map<std::string, std::string> shard_of_tensor;
};

// Reads a folder's `files.index`. Throws Error, naming the file and the entry.
ShardIndex ReadShardIndex(const std::filesystem::path& folder, const WeightFiles& files);

}  // namespace outrider
