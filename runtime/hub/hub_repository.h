#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/checkpoint/files.h"
#include "runtime/hub/http_client.h"
#include "runtime/hub/hub.h"

namespace outrider {

// Forty hexadecimal digits.
bool IsCommitHash(std::string_view text);

// Its commit and etag are safe to use as file names.
struct RemoteFile {
  std::string name;
  std::string commit;
  std::string etag;
  uint64_t size = 0;
};

// One model on the hub. Throws HubUnavailable if the hub cannot be reached within the settings'
// attempts, denies access or makes no sense, and Error if it lacks a revision or a file, or sends
// a wrong one. Not thread-safe.
class HubRepository {
 public:
  // `settings` must outlive it.
  HubRepository(std::string model, const HubSettings& settings);

  // A file that has to exist.
  RemoteFile Require(const std::string& revision, const std::string& name);

  struct Lookup {
    std::optional<RemoteFile> file;
    // The hub said that this commit has no such file. A mirror's bare 404 may not last.
    bool never_exists = false;
  };
  Lookup Find(const std::string& commit, const std::string& name);

  // Completes `partial`, which is open for appending and holds the file's first bytes or none. If
  // it returns, `partial` has exactly the file's size and hash.
  void Download(const RemoteFile& file, const File& partial);

  // Has each question about a file asked once only, for a caller that can do without the answer.
  void SetImpatient(bool impatient) { impatient_ = impatient; }

 private:
  std::string Url(const std::string& revision, const std::string& name) const;
  HttpResponse Head(const std::string& revision, const std::string& name);
  RemoteFile ReadMetadata(const HttpResponse& response, const std::string& revision,
                          const std::string& name) const;
  void Complete(const RemoteFile& file, const File& partial);
  void DownloadOnce(const RemoteFile& file, const File& partial);
  void PauseOrGiveUp(const std::string& name, int failures, int attempts,
                     const TransientError& cause) const;
  [[noreturn]] void Refuse(const HttpResponse& response, const std::string& revision,
                           const std::string& name) const;
  [[noreturn]] void Fail(const std::string& name, std::string_view problem) const;

  std::string model_;
  const HubSettings& settings_;
  // The endpoint, for messages.
  std::string hub_;
  HttpClient http_;
  bool impatient_ = false;
};

}  // namespace outrider
