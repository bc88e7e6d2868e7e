#include "runtime/checkpoint/weights.h"

#include <fmt/format.h>

#include <deque>
#include <map>

#include "outrider/error.h"
#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/safetensors_header.h"
#include "runtime/checkpoint/torch_file.h"
#include "runtime/checkpoint/weight_files.h"

namespace outrider {
namespace {

using Parser = std::vector<FileTensor> (*)(std::span<const std::byte> contents,
                                           const std::filesystem::path& file);

bool IsPlainFloat(DType type) {
  return type == DType::kFloat32 || type == DType::kFloat16 || type == DType::kBFloat16;
}

void CheckNotLfsPointer(std::span<const std::byte> contents, const std::filesystem::path& file) {
  const std::string_view text(reinterpret_cast<const char*>(contents.data()), contents.size());
  if (!text.starts_with("version https://git-lfs")) return;
  throw Error(
      fmt::format("{}: is a Git LFS pointer, not the weights: run `git lfs pull` in its folder",
                  file.string()));
}

class MappedCheckpoint final : public Checkpoint {
 public:
  // `source` is the one file or the index: what a missing tensor is missing from.
  explicit MappedCheckpoint(std::filesystem::path source) : source_(std::move(source)) {}

  void AddFile(const std::filesystem::path& file, Parser parse) {
    const std::span<const std::byte> contents = mappings_.emplace_back(file).Bytes();
    CheckNotLfsPointer(contents, file);
    for (FileTensor& entry : parse(contents, file)) {
      const std::string name = entry.tensor.name;
      const auto [place, is_new] = tensors_.try_emplace(name, std::move(entry), file);
      if (!is_new) {
        throw Error(
            fmt::format("{}: {} is also in {}", file.string(), name, place->second.file.string()));
      }
    }
  }

  bool Has(const std::string& name) const override { return tensors_.contains(name); }

  std::vector<std::string> Names() const override { return NamesUnder(""); }

  std::vector<std::string> NamesUnder(const std::string& prefix) const override {
    std::vector<std::string> names;
    for (auto next = tensors_.lower_bound(prefix);
         next != tensors_.end() && next->first.starts_with(prefix); ++next) {
      names.push_back(next->first);
    }
    return names;
  }

  StoredTensor Get(const std::string& name) const override { return Find(name).entry.tensor; }

  StoredTensor GetFloats(const std::string& name,
                         const std::vector<int64_t>& shape) const override {
    const auto& [entry, file] = Find(name);
    if (!IsPlainFloat(entry.tensor.type)) {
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
    FileTensor entry;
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

std::unique_ptr<Checkpoint> OpenShards(const std::filesystem::path& folder,
                                       const WeightFiles& files, Parser parse) {
  const ShardIndex index = ReadShardIndex(folder, files);
  auto checkpoint = std::make_unique<MappedCheckpoint>(folder / files.index);
  for (const std::string& shard : index.shards) {
    if (IsListed(folder / shard)) checkpoint->AddFile(folder / shard, parse);
  }
  for (const auto& [tensor, shard] : index.shard_of_tensor) {
    if (checkpoint->Has(tensor)) continue;
    throw Error(fmt::format("{}: {}, though {} places {} in it", (folder / shard).string(),
                            IsListed(folder / shard) ? "lacks a tensor" : "is missing", files.index,
                            tensor));
  }
  return checkpoint;
}

// Null if the folder has nothing in this format.
std::unique_ptr<Checkpoint> OpenFormat(const std::filesystem::path& folder,
                                       const WeightFiles& files, Parser parse) {
  if (const std::filesystem::path file = folder / files.single; IsListed(file)) {
    auto checkpoint = std::make_unique<MappedCheckpoint>(file);
    checkpoint->AddFile(file, parse);
    return checkpoint;
  }
  return IsListed(folder / files.index) ? OpenShards(folder, files, parse) : nullptr;
}

// What the folder holds instead, if anything that a user would take for weights.
std::string DescribeOtherWeights(const std::filesystem::path& folder) {
  std::string description;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".safetensors") ||
        (name.starts_with("pytorch_model") && name.ends_with(".bin"))) {
      return fmt::format("; {} is not loaded without one", name);
    }
    if (name.ends_with(".gguf")) {
      description = fmt::format("; {} is GGUF, which is not supported", name);
    }
  }
  return error ? ": " + error.message() : description;
}

}  // namespace

std::unique_ptr<Checkpoint> OpenWeights(const std::filesystem::path& folder) {
  if (auto checkpoint = OpenFormat(folder, kSafetensorsFiles, ParseSafetensors)) return checkpoint;
  if (auto checkpoint = OpenFormat(folder, kTorchFiles, ParseTorchFile)) return checkpoint;
  throw Error(fmt::format("{}: {}{}", folder.string(), kNoWeights, DescribeOtherWeights(folder)));
}

bool HasWeights(const std::filesystem::path& folder) {
  try {
    OpenWeights(folder);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool IsStoredQuantized(const Checkpoint& checkpoint, const std::string& module) {
  const std::string weight = module + ".weight";
  if (checkpoint.Has(weight)) return !IsPlainFloat(checkpoint.Get(weight).type);
  return checkpoint.Has(module + ".qweight") || checkpoint.Has(module + ".weight_packed") ||
         checkpoint.Has(module + ".weight_blocks");
}

}  // namespace outrider
