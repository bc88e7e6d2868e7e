// From a model's config.json to its network, through its family. Absent keys have transformers'
// defaults, and `overrides` are as ConfigFile takes them. All of it throws Error, naming the file
// and the key, for what is unsupported, wrongly typed or inconsistent.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/models/tensor_layout.h"
#include "runtime/network/blueprint.h"

namespace outrider {

struct ModelRequest {
  // Without one, the usual names, tied as config.json says.
  std::optional<TensorLayout> layout;
  nn::BuildSettings settings;
  int max_rows = 1;
  // As in ModelOptions.
  std::vector<int> taps;
};

// As nn::LoadModel takes it.
nn::Blueprint ReadModelBlueprint(const std::filesystem::path& folder, std::string_view overrides,
                                 const ModelRequest& request);

// Applies the blocks of the model's last layer with attention to `layer`, of another network.
void BuildLikeLastLayer(const std::filesystem::path& folder, std::string_view overrides,
                        const nn::Layer& layer);

// For ModelSource's methods of like names.
ModelShape ReadModelShape(const std::filesystem::path& folder, std::string_view overrides = {});
ModelShape ReadLlamaShape(const std::filesystem::path& folder, std::string_view overrides,
                          const std::string& section);

// As its Family says.
bool OverflowsFloat16(const ModelShape& shape);

}  // namespace outrider
