#include "runtime/hub/hub.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/checkpoint/weight_files.h"
#include "runtime/hub/hub_cache.h"
#include "runtime/hub/hub_repository.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "config.json";
constexpr std::array kOptionalFiles{
    "generation_config.json", "quantize_config.json",    "quant_config.json",  "tokenizer.json",
    "tokenizer_config.json",  "special_tokens_map.json", "chat_template.jinja"};

// OWNER/NAME, in the hub's alphabet. "--" is excluded because the cache spells the slash so.
bool IsHubName(const std::string& name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("-_./").find(letter) != std::string_view::npos;
  };
  return std::ranges::count(name, '/') == 1 && std::ranges::all_of(name, is_allowed) &&
         StaysInsideFolder(name) && !name.starts_with('.') && name.find("--") == std::string::npos;
}

// One request for a model, met from the cache and, for what that lacks, from the hub.
class SnapshotFetcher {
 public:
  SnapshotFetcher(const std::string& model, std::string revision, ModelFiles files,
                  const HubSettings& settings)
      : model_(model),
        revision_(std::move(revision)),
        files_(files),
        settings_(settings),
        cache_(settings.cache, model),
        hub_(model, settings),
        recorded_(cache_.Commit(revision_)) {}

  fs::path Run() {
    const std::optional<std::string> lacking = FirstUncachedFile();
    if (settings_.offline) {
      if (!lacking) return cache_.Snapshot(*recorded_);
      throw Error(
          fmt::format("{}: {} of revision \"{}\" is not in the cache at {}, and "
                      "HF_HUB_OFFLINE forbids downloading it",
                      model_, *lacking, revision_, settings_.cache.string()));
    }
    hub_.SetImpatient(!lacking);
    try {
      return cache_.Snapshot(Fetch());
    } catch (const TransientError& error) {
      // The attempt may have added an index whose shards are still to come.
      if (lacking || FirstUncachedFile()) throw;
      spdlog::warn("{}; using the cached snapshot {}", error.what(), *recorded_);
      return cache_.Snapshot(*recorded_);
    }
  }

 private:
  // A file that the recorded snapshot needs before it can serve without the hub.
  std::optional<std::string> FirstUncachedFile() const {
    if (!recorded_ || !cache_.Has(*recorded_, kConfigFile)) return kConfigFile;
    if (files_ == ModelFiles::kDescription) return {};
    for (const WeightFiles& files : kWeightFiles) {
      if (cache_.Has(*recorded_, files.single)) return {};
      if (!cache_.Has(*recorded_, files.index)) continue;
      for (const std::string& shard : ReadShardIndex(cache_.Snapshot(*recorded_), files).shards) {
        if (!cache_.Has(*recorded_, shard)) return shard;
      }
      return {};
    }
    const bool has_no_safetensors = cache_.IsKnownMissing(*recorded_, kSafetensorsFiles.single) &&
                                    cache_.IsKnownMissing(*recorded_, kSafetensorsFiles.index);
    return (has_no_safetensors ? kTorchFiles : kSafetensorsFiles).single;
  }

  // Returns the commit.
  std::string Fetch() {
    const bool pinned =
        recorded_ && (files_ == ModelFiles::kWithWeights || IsCommitHash(revision_));
    std::optional<RemoteFile> config;
    if (!pinned || !cache_.Has(*recorded_, kConfigFile)) {
      config = hub_.Require(pinned ? *recorded_ : revision_, kConfigFile);
    }
    std::string commit = config ? config->commit : *recorded_;
    for (const char* name : kOptionalFiles) FetchIfExists(commit, name);
    // Last, so that an interrupted description never passes for a whole one.
    if (!cache_.Has(commit, kConfigFile)) Download(config.value());
    if (!pinned) cache_.RecordCommit(revision_, commit);
    if (files_ == ModelFiles::kWithWeights) FetchWeights(commit);
    return commit;
  }

  void FetchWeights(const std::string& commit) {
    for (const WeightFiles& files : kWeightFiles) {
      if (FetchFormatIfExists(commit, files)) return;
    }
    throw Error(
        fmt::format("{}: {}; weights in other formats are not supported", model_, kNoWeights));
  }

  bool FetchFormatIfExists(const std::string& commit, const WeightFiles& files) {
    const bool has_only_index =
        cache_.Has(commit, files.index) && !cache_.Has(commit, files.single);
    if (!has_only_index && FetchIfExists(commit, files.single)) return true;
    if (!FetchIfExists(commit, files.index)) return false;
    for (const std::string& shard : ReadShardIndex(cache_.Snapshot(commit), files).shards) {
      if (!cache_.Has(commit, shard)) Download(hub_.Require(commit, shard));
    }
    return true;
  }

  bool FetchIfExists(const std::string& commit, const std::string& name) {
    if (cache_.Has(commit, name)) return true;
    if (cache_.IsKnownMissing(commit, name)) return false;
    const HubRepository::Lookup lookup = hub_.Find(commit, name);
    if (lookup.never_exists) cache_.RecordMissing(commit, name);
    if (lookup.file) Download(*lookup.file);
    return lookup.file.has_value();
  }

  void Download(const RemoteFile& file) {
    cache_.Add(file, [&](const File& partial) {
      if (!std::exchange(announced_, true)) {
        spdlog::info("Downloading {} to {}", model_, settings_.cache.string());
      }
      hub_.Download(file, partial);
    });
  }

  std::string model_;
  std::string revision_;
  ModelFiles files_;
  const HubSettings& settings_;
  HubCache cache_;
  HubRepository hub_;
  std::optional<std::string> recorded_;
  bool announced_ = false;
};

}  // namespace

fs::path LocateModel(const std::string& path_or_name, const std::string& revision, ModelFiles files,
                     const HubSettings& settings) {
  if (path_or_name.empty())
    throw Error("no model is named: give a folder, or OWNER/NAME on the hub");
  std::error_code error;
  const fs::file_status status = fs::status(path_or_name, error);
  if (fs::is_directory(status)) return path_or_name;
  if (fs::exists(status)) {
    throw Error(fmt::format("{}: is a file; give the folder that holds config.json", path_or_name));
  }
  if (!IsHubName(path_or_name)) {
    throw Error(fmt::format(
        "{}: {}, and it is not a hub name of the form OWNER/NAME", path_or_name,
        status.type() == fs::file_type::not_found ? "the folder does not exist" : error.message()));
  }
  if (!revision.empty() && !StaysInsideFolder(revision)) {
    throw Error(
        fmt::format("{}: revision \"{}\" is not a branch, tag or commit", path_or_name, revision));
  }
  if (settings.cache.empty()) {
    throw Error(fmt::format("{}: there is no folder to cache it in: set HF_HOME", path_or_name));
  }
  try {
    return SnapshotFetcher(path_or_name, revision.empty() ? "main" : revision, files, settings)
        .Run();
  } catch (const fs::filesystem_error& failure) {
    throw Error(fmt::format("{}: cannot use the cache: {}: {}", path_or_name,
                            failure.path1().string(), failure.code().message()));
  }
}

}  // namespace outrider
