#include "runtime/checkpoint/safetensors.h"

#include <fmt/format.h>

#include <deque>
#include <map>

#include "outrider/error.h"
#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/safetensors_header.h"
#include "runtime/checkpoint/safetensors_index.h"

namespace outrider {
namespace {

class SafetensorsCheckpoint final : public Checkpoint {
 public:
  // `source` is the one file or the index: what a missing tensor is missing from.
  explicit SafetensorsCheckpoint(std::filesystem::path source) : source_(std::move(source)) {}

  void AddFile(const std::filesystem::path& file) {
    for (SafetensorsEntry& entry : ParseSafetensors(mappings_.emplace_back(file).Bytes(), file)) {
      const std::string name = entry.tensor.name;
      const auto [place, is_new] = tensors_.try_emplace(name, std::move(entry), file);
      if (!is_new) {
        throw Error(
            fmt::format("{}: {} is also in {}", file.string(), name, place->second.file.string()));
      }
    }
  }

  bool Has(const std::string& name) const override { return tensors_.contains(name); }

  std::vector<std::string> Names() const override {
    std::vector<std::string> names;
    names.reserve(tensors_.size());
    for (const auto& [name, located] : tensors_) names.push_back(name);
    return names;
  }

  StoredTensor Get(const std::string& name) const override { return Find(name).entry.tensor; }

  StoredTensor GetFloats(const std::string& name,
                         const std::vector<int64_t>& shape) const override {
    const auto& [entry, file] = Find(name);
    const DType type = entry.tensor.type;
    if (type != DType::kFloat32 && type != DType::kFloat16 && type != DType::kBFloat16) {
      throw Error(fmt::format("{}: {} has type {}, but must be F32, F16 or BF16", file.string(),
                              name, entry.type_name));
    }
    if (entry.tensor.shape != shape) {
      throw Error(fmt::format("{}: {} has shape [{}], but the model's config calls for [{}]",
                              file.string(), name, fmt::join(entry.tensor.shape, ", "),
                              fmt::join(shape, ", ")));
    }
    return entry.tensor;
  }

 private:
  struct Located {
    SafetensorsEntry entry;
    std::filesystem::path file;
  };

  const Located& Find(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) {
      throw Error(fmt::format("{}: tensor {} is missing", source_.string(), name));
    }
    return found->second;
  }

  std::filesystem::path source_;
  std::deque<MappedFile> mappings_;
  std::map<std::string, Located> tensors_;
};

std::unique_ptr<Checkpoint> OpenShards(const std::filesystem::path& folder) {
  const SafetensorsIndex index = ReadSafetensorsIndex(folder);
  auto checkpoint = std::make_unique<SafetensorsCheckpoint>(folder / kSafetensorsIndexFile);
  for (const std::string& shard : index.shards) {
    if (IsListed(folder / shard)) checkpoint->AddFile(folder / shard);
  }
  for (const auto& [tensor, shard] : index.shard_of_tensor) {
    if (checkpoint->Has(tensor)) continue;
    throw Error(fmt::format("{}: {}, though {} places {} in it", (folder / shard).string(),
                            IsListed(folder / shard) ? "lacks a tensor" : "is missing",
                            kSafetensorsIndexFile, tensor));
  }
  return checkpoint;
}

// What the folder holds in place of safetensors, if anything that a user would take for weights.
std::string DescribeOtherWeights(const std::filesystem::path& folder) {
  std::string description;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".safetensors")) return fmt::format("; {} is not loaded without one", name);
    if (name.ends_with(".gguf")) {
      description = fmt::format("; {} is GGUF, which is not supported", name);
    } else if (name.starts_with("pytorch_model") && name.ends_with(".bin")) {
      description = fmt::format("; {} is a PyTorch pickle: convert it to safetensors", name);
    }
  }
  return error ? ": " + error.message() : description;
}

}  // namespace

std::unique_ptr<Checkpoint> OpenSafetensors(const std::filesystem::path& folder) {
  if (const std::filesystem::path file = folder / kSafetensorsFile; IsListed(file)) {
    auto checkpoint = std::make_unique<SafetensorsCheckpoint>(file);
    checkpoint->AddFile(file);
    return checkpoint;
  }
  if (IsListed(folder / kSafetensorsIndexFile)) return OpenShards(folder);
  throw Error(fmt::format("{}: has no {} or {}{}", folder.string(), kSafetensorsFile,
                          kSafetensorsIndexFile, DescribeOtherWeights(folder)));
}

}  // namespace outrider
