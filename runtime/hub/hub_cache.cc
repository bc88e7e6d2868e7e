#include "runtime/hub/hub_cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cerrno>
#include <memory>
#include <random>

#include "runtime/checkpoint/json_file.h"
#include "runtime/hub/content_hash.h"
#include "runtime/hub/progress_bar.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

// Returns `file`, once the folder above it exists.
fs::path WithFolder(fs::path file) {
  fs::create_directories(file.parent_path());
  return file;
}

// A name beside `file` that no other process writes to.
fs::path PrivateName(const fs::path& file) {
  return fmt::format("{}.{:08x}.incomplete", file.string(), std::random_device()());
}

// Held until the file closes, which a crash does too. Null if the file system has no locks.
std::unique_ptr<File> Lock(const fs::path& path, const std::string& purpose) {
  while (true) {
    auto lock = std::make_unique<File>(WithFolder(path), O_RDWR | O_CREAT);
    // So that a group can share the cache. It fails, and may, for another user's file.
    fchmod(lock->Descriptor(), 0664);
    if (flock(lock->Descriptor(), LOCK_EX | LOCK_NB) != 0) {
      if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP) return nullptr;
      if (errno != EWOULDBLOCK) lock->Fail("locked");
      spdlog::info("Waiting for another process to download {}", purpose);
      while (flock(lock->Descriptor(), LOCK_EX) != 0) {
        if (errno != EINTR) lock->Fail("locked");
      }
    }
    // A lock on a file that its last holder removed would exclude nobody.
    struct stat status{};
    if (fstat(lock->Descriptor(), &status) != 0) lock->Fail("locked");
    if (status.st_nlink > 0) return lock;
  }
}

void CheckSpace(const RemoteFile& file, const File& partial) {
  const fs::path folder = partial.Path().parent_path();
  const uint64_t needed = file.size - std::min(partial.Size(), file.size);
  const fs::space_info space = fs::space(folder);
  // Some network file systems report no sizes at all.
  if (space.capacity == 0 || needed <= space.available) return;
  throw Error(fmt::format(
      "{}: the disk is too full for {}, which needs {} where {} is free: make room, or set HF_HOME "
      "to a folder on another disk",
      folder.string(), file.name, FormatBytes(needed), FormatBytes(space.available)));
}

}  // namespace

HubCache::HubCache(const HubSettings& settings, const std::string& model)
    : folder_(settings.cache / ("models--" + boost::replace_all_copy(model, "/", "--"))),
      locks_(settings.cache / ".locks" / folder_.filename()),
      uses_links_(settings.uses_links) {}

std::optional<std::string> HubCache::Commit(const std::string& revision) const {
  if (IsCommitHash(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  if (!fs::is_regular_file(ref)) return std::nullopt;
  std::string commit = boost::trim_copy(ReadTextFile(ref));
  return IsCommitHash(commit) ? std::optional(std::move(commit)) : std::nullopt;
}

void HubCache::RecordCommit(const std::string& revision, const std::string& commit) const {
  if (Commit(revision) == commit) return;
  const File draft(PrivateName(folder_ / "ref"), O_WRONLY | O_CREAT | O_EXCL);
  draft.Write(commit);
  fs::rename(draft.Path(), WithFolder(folder_ / "refs" / revision));
}

fs::path HubCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

bool HubCache::Has(const std::string& commit, const std::string& name) const {
  return fs::is_regular_file(Snapshot(commit) / name);
}

bool HubCache::IsKnownMissing(const std::string& commit, const std::string& name) const {
  return IsListed(folder_ / ".no_exist" / commit / name);
}

void HubCache::RecordMissing(const std::string& commit, const std::string& name) const {
  try {
    const File marker(WithFolder(folder_ / ".no_exist" / commit / name), O_WRONLY | O_CREAT);
  } catch (const std::runtime_error& error) {
    // A read-only cache still serves; the question is just asked again next time.
    spdlog::debug("{}", error.what());
  }
}

void HubCache::Add(const RemoteFile& file, const std::function<void(const File&)>& complete) const {
  const std::unique_ptr<File> lock = Lock(locks_ / (file.etag + ".lock"), file.name);
  if (Has(file.commit, file.name)) return;

  const fs::path blob = WithFolder(folder_ / "blobs" / file.etag);
  const bool is_new =
      !fs::is_regular_file(blob) || fs::file_size(blob) != file.size || !FitsEtag(blob, file.etag);
  if (is_new) {
    const File partial(lock ? fs::path(blob.string() + ".incomplete") : PrivateName(blob),
                       O_WRONLY | O_CREAT | O_APPEND);
    CheckSpace(file, partial);
    complete(partial);
    partial.Sync();
    fs::rename(partial.Path(), blob);
  }
  // A link whose blob had been deleted is whole again.
  if (Has(file.commit, file.name)) return;
  const fs::path entry = WithFolder(Snapshot(file.commit) / file.name);
  const fs::path draft = PrivateName(entry);
  std::error_code no_link;
  if (uses_links_) fs::create_symlink(blob.lexically_relative(entry.parent_path()), draft, no_link);
  if (!uses_links_ || no_link) {
    // An older blob may have links to it.
    if (is_new) return fs::rename(blob, entry);
    fs::copy_file(blob, draft);
  }
  fs::rename(draft, entry);
}

}  // namespace outrider
