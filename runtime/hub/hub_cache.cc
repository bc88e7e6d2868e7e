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
#include "runtime/hub/progress_bar.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

// Returns `file`, once the folder above it exists.
fs::path WithFolder(fs::path file) {
  fs::create_directories(file.parent_path());
  return file;
}

// Held until the file closes, which a crash does too.
std::unique_ptr<File> Lock(const fs::path& path, const std::string& purpose) {
  while (true) {
    auto lock = std::make_unique<File>(WithFolder(path), O_RDWR | O_CREAT);
    if (flock(lock->Descriptor(), LOCK_EX | LOCK_NB) != 0) {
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

HubCache::HubCache(const fs::path& root, const std::string& model)
    : folder_(root / ("models--" + boost::replace_all_copy(model, "/", "--"))),
      locks_(root / ".locks" / folder_.filename()) {}

std::optional<std::string> HubCache::Commit(const std::string& revision) const {
  if (IsCommitHash(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  if (!fs::is_regular_file(ref)) return std::nullopt;
  std::string commit = boost::trim_copy(ReadTextFile(ref));
  return IsCommitHash(commit) ? std::optional(std::move(commit)) : std::nullopt;
}

void HubCache::RecordCommit(const std::string& revision, const std::string& commit) const {
  if (Commit(revision) == commit) return;
  const File draft(folder_ / fmt::format("ref-{:x}.tmp", std::random_device()()),
                   O_WRONLY | O_CREAT | O_EXCL);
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
  if (!fs::is_regular_file(blob) || fs::file_size(blob) != file.size) {
    const File partial(blob.string() + ".incomplete", O_WRONLY | O_CREAT | O_APPEND);
    CheckSpace(file, partial);
    complete(partial);
    partial.Sync();
    fs::rename(partial.Path(), blob);
  }
  // A link whose blob had been deleted is whole again.
  if (Has(file.commit, file.name)) return;
  const fs::path link = WithFolder(Snapshot(file.commit) / file.name);
  fs::remove(link);
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
}

}  // namespace outrider
