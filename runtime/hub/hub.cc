#include "runtime/hub/hub.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>
#include <tuple>
#include <utility>

#include "runtime/checkpoint/weight_files.h"
#include "runtime/hub/hub_cache.h"
#include "runtime/hub/hub_repository.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "config.json";
constexpr const char* kTokenizerFile = "tokenizer.json";
// All that is read from a model's folder, but for its weights.
constexpr std::array kDescriptionFiles{kConfigFile,
                                       "generation_config.json",
                                       "hf_quant_config.json",
                                       "quantize_config.json",
                                       "quant_config.json",
                                       kTokenizerFile,
                                       "tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "added_tokens.json",
                                       "chat_template.jinja",
                                       "chat_template.json",
                                       "additional_chat_templates/default.jinja",
                                       "additional_chat_templates/tool_use.jinja"};

// OWNER/NAME, in the hub's alphabet. "--" is excluded because the cache spells the slash so.
bool IsHubName(const std::string& name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("-_./").find(letter) != std::string_view::npos;
  };
  return std::ranges::count(name, '/') == 1 && std::ranges::all_of(name, is_allowed) &&
         StaysInsideFolder(name) && !name.starts_with('.') && name.find("--") == std::string::npos;
}

// What this process has settled on for one revision. Other processes may move the cache's record
// meanwhile, and a model's parts must all come from one commit.
struct SettledRevision {
  std::optional<std::string> commit;
  // Which of ModelFiles have been located.
  std::set<ModelFiles> located;
};

// One request for a model, met from the cache and, for what that lacks, from the hub.
class SnapshotFetcher {
 public:
  SnapshotFetcher(const std::string& model, std::string revision, ModelFiles files,
                  const HubSettings& settings)
      : model_(model),
        revision_(std::move(revision)),
        files_(files),
        required_(files == ModelFiles::kTokenizer ? kTokenizerFile : kConfigFile),
        settings_(settings),
        cache_(settings, model),
        hub_(model, settings) {}

  fs::path Run(SettledRevision& settled) {
    if (!settled.located.contains(files_)) {
      settled.commit = Obtain(settled.commit);
      settled.located.insert(files_);
    }
    return cache_.Snapshot(settled.commit.value());
  }

 private:
  // Returns the commit, which is `settled` if there is one.
  std::string Obtain(const std::optional<std::string>& settled) {
    const std::optional<std::string> known = settled ? settled : cache_.Commit(revision_);
    const std::optional<std::string> lacking = known ? FirstUncachedFile(*known) : required_;
    if (settings_.offline) {
      if (known && !lacking) return *known;
      throw Error(
          fmt::format("{}: {} of revision \"{}\" is not in the cache at {}, and "
                      "HF_HUB_OFFLINE forbids downloading it",
                      model_, lacking.value(), revision_, settings_.cache.string()));
    }
    hub_.SetImpatient(!lacking);
    try {
      std::string commit = Fetch(settled || IsCommitHash(revision_) ? known : std::nullopt);
      Record(commit);
      return commit;
    } catch (const HubUnavailable& error) {
      // The attempt may have added an index whose shards are still to come.
      if (!known || lacking || downloading_ == *known || FirstUncachedFile(*known)) throw;
      spdlog::warn("{}; using the cached snapshot {}", error.what(), *known);
      return *known;
    }
  }

  // A file that the snapshot needs before it can serve without the hub.
  std::optional<std::string> FirstUncachedFile(const std::string& commit) const {
    if (!cache_.Has(commit, required_)) return required_;
    return files_ == ModelFiles::kWithWeights ? FirstUncachedWeights(commit) : std::nullopt;
  }

  std::optional<std::string> FirstUncachedWeights(const std::string& commit) const {
    for (const WeightFiles& files : kWeightFiles) {
      if (cache_.Has(commit, files.single)) return {};
      if (!cache_.Has(commit, files.index)) continue;
      for (const std::string& shard : ReadShardIndex(cache_.Snapshot(commit), files).shards) {
        if (!cache_.Has(commit, shard)) return shard;
      }
      return {};
    }
    const bool has_no_safetensors = cache_.IsKnownMissing(commit, kSafetensorsFiles.single) &&
                                    cache_.IsKnownMissing(commit, kSafetensorsFiles.index);
    return (has_no_safetensors ? kTorchFiles : kSafetensorsFiles).single;
  }

  bool HasWeights(const std::string& commit) const {
    try {
      return !FirstUncachedWeights(commit);
    } catch (const Error&) {
      return false;  // Its index is damaged.
    }
  }

  // What starts offline must still do so after a plan, or after a download that breaks off.
  void Record(const std::string& commit) const {
    const std::optional<std::string> recorded = cache_.Commit(revision_);
    if (recorded == commit) return;
    if (!recorded || HasWeights(commit) || !HasWeights(*recorded)) {
      cache_.RecordCommit(revision_, commit);
    }
  }

  // Returns the commit. Without `pinned`, the hub says which.
  std::string Fetch(const std::optional<std::string>& pinned) {
    std::optional<RemoteFile> required;
    if (!pinned || !cache_.Has(*pinned, required_)) {
      required = hub_.Require(pinned.value_or(revision_), required_);
    }
    std::string commit = required ? required->commit : pinned.value();
    for (const char* name : kDescriptionFiles) {
      if (name != required_) FetchIfExists(commit, name);
    }
    // Last, so that an interrupted description never passes for a whole one.
    if (!cache_.Has(commit, required_)) Download(required.value());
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
    downloading_ = file.commit;
    cache_.Add(file, [&](const File& partial) {
      if (!std::exchange(announced_, true)) {
        spdlog::info("Downloading {} to {}", model_, settings_.cache.string());
      }
      hub_.Download(file, partial);
    });
    downloading_.clear();
  }

  std::string model_;
  std::string revision_;
  ModelFiles files_;
  // The file that the repository must have.
  std::string required_;
  const HubSettings& settings_;
  HubCache cache_;
  HubRepository hub_;
  // A commit that is known to have a file which its snapshot lacks, and so cannot stand in.
  std::string downloading_;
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
  static std::mutex mutex;
  static std::map<std::tuple<fs::path, std::string, std::string>, SettledRevision> settled;
  const std::lock_guard lock(mutex);
  const std::string named = revision.empty() ? "main" : revision;
  try {
    return SnapshotFetcher(path_or_name, named, files, settings)
        .Run(settled[{settings.cache, path_or_name, named}]);
  } catch (const fs::filesystem_error& failure) {
    throw Error(fmt::format("{}: cannot use the cache: {}: {}", path_or_name,
                            failure.path1().string(), failure.code().message()));
  }
}

}  // namespace outrider
