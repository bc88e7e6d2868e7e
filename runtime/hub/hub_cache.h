#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "runtime/checkpoint/files.h"
#include "runtime/hub/hub_repository.h"

namespace outrider {

// One model's part of the Hugging Face cache, laid out and locked as huggingface_hub does it, so
// that any number of processes can share it. Every name given to it must stay inside a folder.
// Throws Error or std::filesystem::filesystem_error.
class HubCache {
 public:
  HubCache(const HubSettings& settings, const std::string& model);

  // The commit that a branch or tag last pointed to. A commit stands for itself.
  std::optional<std::string> Commit(const std::string& revision) const;
  void RecordCommit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path Snapshot(const std::string& commit) const;
  bool Has(const std::string& commit, const std::string& name) const;
  bool IsKnownMissing(const std::string& commit, const std::string& name) const;
  void RecordMissing(const std::string& commit, const std::string& name) const;

  // Puts a file in its snapshot. Unless its blob is there and sound, `complete` appends to what an
  // earlier try left of it; the file appears only after that returns.
  void Add(const RemoteFile& file, const std::function<void(const File&)>& complete) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
  bool uses_links_;
};

}  // namespace outrider
