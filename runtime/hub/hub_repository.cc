#include "runtime/hub/hub_repository.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <thread>

#include "runtime/hub/content_hash.h"
#include "runtime/hub/progress_bar.h"

namespace outrider {
namespace {

// On a redirect to where a large file is stored, these describe that file.
constexpr std::string_view kLinkedSize = "x-linked-size";
constexpr std::string_view kLinkedEtag = "x-linked-etag";

// A hub that was too slow for the first question gets at least this long for the next ones.
constexpr std::chrono::seconds kPatientTimeout{60};
constexpr std::chrono::seconds kLongestAskedWait = std::chrono::hours(1);
constexpr int kMostDoublings = 3;

std::string ReadEtag(const HttpResponse& response) {
  std::string etag = response.Header(response.headers.contains(kLinkedEtag) ? kLinkedEtag : "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

bool IsSafeEtag(std::string_view etag) {
  return !etag.empty() && etag.size() <= 128 && std::ranges::all_of(etag, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_';
  });
}

void ThrowIfBusy(const HttpResponse& response) {
  if (response.status == 408 || response.status == 429 || response.status >= 500) {
    throw TransientError(fmt::format("HTTP {}", response.status), response.AskedWait());
  }
}

}  // namespace

bool IsCommitHash(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HubRepository::HubRepository(std::string model, const HubSettings& settings)
    : model_(std::move(model)),
      settings_(settings),
      hub_(WithoutUser(settings.endpoint)),
      http_(settings) {}

RemoteFile HubRepository::Require(const std::string& revision, const std::string& name) {
  return ReadMetadata(Head(revision, name), revision, name);
}

HubRepository::Lookup HubRepository::Find(const std::string& commit, const std::string& name) {
  const HttpResponse response = Head(commit, name);
  const std::string code = response.Header("x-error-code");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound")) {
    return {.never_exists = !code.empty()};
  }
  return {.file = ReadMetadata(response, commit, name)};
}

void HubRepository::Download(const RemoteFile& file, const File& partial) {
  // Without a hash, nothing would tell whether an earlier process left the right bytes.
  if (partial.Size() > file.size || !IsContentHash(file.etag)) partial.Clear();
  for (const bool is_last_try : {false, true}) {
    Complete(file, partial);
    if (FitsEtag(partial.Path(), file.etag)) return;
    partial.Clear();
    if (!is_last_try) spdlog::warn("{}: {} is damaged; downloading it again", model_, file.name);
  }
  Fail(file.name, fmt::format("what {} sends does not have the hash {} that it gives for the file",
                              hub_, file.etag));
}

void HubRepository::Complete(const RemoteFile& file, const File& partial) {
  uint64_t furthest = partial.Size();
  for (int failures = 0; partial.Size() < file.size;) {
    try {
      DownloadOnce(file, partial);
    } catch (const TransientError& cause) {
      // A poor connection is worth retrying for as long as each try gets further.
      failures = partial.Size() > furthest ? 1 : failures + 1;
      furthest = std::max(furthest, partial.Size());
      PauseOrGiveUp(file.name, failures, settings_.attempts, cause);
    }
  }
}

std::string HubRepository::Url(const std::string& revision, const std::string& name) const {
  std::string url =
      fmt::format("{}/{}/resolve/{}", settings_.endpoint, model_, http_.Escape(revision));
  for (const auto& segment : std::filesystem::path(name))
    url += "/" + http_.Escape(segment.string());
  return url;
}

HttpResponse HubRepository::Head(const std::string& revision, const std::string& name) {
  for (int failures = 1;; ++failures) {
    try {
      const std::chrono::seconds timeout = settings_.metadata_timeout;
      HttpResponse response =
          http_.Head(Url(revision, name), kLinkedSize,
                     failures > 1 ? std::max(timeout, kPatientTimeout) : timeout);
      ThrowIfBusy(response);
      return response;
    } catch (const TransientError& cause) {
      PauseOrGiveUp(name, failures, impatient_ ? 1 : settings_.attempts, cause);
    }
  }
}

RemoteFile HubRepository::ReadMetadata(const HttpResponse& response, const std::string& revision,
                                       const std::string& name) const {
  const bool linked = response.headers.contains(kLinkedSize);
  if (!response.IsSuccess() && !(linked && response.IsRedirect())) Refuse(response, revision, name);
  const std::string commit = IsCommitHash(revision) ? revision : response.Header("x-repo-commit");
  const std::string etag = ReadEtag(response);
  const std::optional<uint64_t> size =
      response.CountHeader(linked ? kLinkedSize : "content-length");
  const auto lacks = [&](std::string_view what) {
    throw HubUnavailable(
        fmt::format("{}: {}: {} gave no valid {}; is it a model hub?", model_, name, hub_, what));
  };
  if (!IsCommitHash(commit)) lacks("commit hash");
  if (!IsSafeEtag(etag)) lacks("ETag");
  if (!size) lacks("size");
  return {.name = name, .commit = commit, .etag = etag, .size = *size};
}

void HubRepository::DownloadOnce(const RemoteFile& file, const File& partial) {
  uint64_t held = partial.Size();
  std::optional<ProgressBar> progress;
  const auto discard = [&](std::string_view sent) {
    partial.Clear();
    Fail(file.name, fmt::format("should have {} bytes, but the server sent {}", file.size, sent));
  };
  const auto start = [&](const HttpResponse& response) {
    if (response.status != 206) {
      partial.Clear();
      held = 0;
    } else if (!response.Header("content-range").starts_with(fmt::format("bytes {}-", held))) {
      partial.Clear();
      throw TransientError("the server resumed at the wrong place");
    }
    const std::optional<uint64_t> length = response.CountHeader("content-length");
    if (length && *length != file.size - held) discard(std::to_string(held + *length));
    if (settings_.shows_progress) progress.emplace(file.name, held, file.size);
  };
  const auto append = [&](std::string_view bytes) {
    if (bytes.size() > file.size - held) discard("more");
    partial.Write(bytes);
    held += bytes.size();
    if (progress) progress->Advance(bytes.size());
  };

  const HttpResponse response = http_.Get(Url(file.commit, file.name), held, {start, append});
  ThrowIfBusy(response);
  if (response.status == 416) {
    partial.Clear();
    throw TransientError(
        fmt::format("the server would not resume at byte {} of {}", held, file.size));
  }
  if (!response.IsSuccess()) Refuse(response, file.commit, file.name);
  if (held < file.size) {
    throw TransientError(fmt::format("the download ended at byte {} of {}", held, file.size));
  }
}

void HubRepository::PauseOrGiveUp(const std::string& name, int failures, int attempts,
                                  const TransientError& cause) const {
  const std::string message =
      fmt::format("{}: cannot get {} from {}: {}", model_, name, hub_, cause.what());
  if (failures >= attempts) throw TransientError(message);
  if (cause.wait > kLongestAskedWait) {
    throw TransientError(fmt::format("{}, and it asks for a wait of {} s, which is over an hour",
                                     message, cause.wait.count()));
  }
  // On top of what was asked, which may have been rounded down.
  const std::chrono::duration<double> pause =
      cause.wait + settings_.retry_pause * (1 << std::min(failures - 1, kMostDoublings));
  spdlog::warn("{}; trying again in {:.0f} s", message, pause.count());
  std::this_thread::sleep_for(pause);
}

void HubRepository::Refuse(const HttpResponse& response, const std::string& revision,
                           const std::string& name) const {
  const std::string code = response.Header("x-error-code");
  const std::string_view token_advice =
      settings_.token.empty() ? "give a token that may read it, by HF_TOKEN or --hf-token"
                              : "check that your token (HF_TOKEN) is valid and may read it";
  std::string problem;
  if (code == "GatedRepo") {
    problem = fmt::format("is gated: ask for access at {}/{}, and {}", hub_, model_, token_advice);
  } else if (code == "RevisionNotFound") {
    problem = fmt::format("has no revision \"{}\" on {}", revision, hub_);
  } else if (code == "EntryNotFound") {
    problem = fmt::format("has no {} at revision {}", name, revision);
  } else if (code == "RepoNotFound" || response.status == 401) {
    problem = fmt::format(
        "is not a folder, and was not found on {} (HTTP {}): check the name; if the model is "
        "private, {}",
        hub_, response.status, token_advice);
  } else if (response.status == 404) {
    problem = fmt::format(
        "{} was not found on {} at revision \"{}\" (HTTP 404): check the model's name and "
        "the revision",
        name, hub_, revision);
  } else {
    problem = fmt::format("{} refused to give {} (HTTP {})", hub_, name, response.status);
  }
  const std::string message = fmt::format("{}: {}", model_, problem);
  if (code == "RevisionNotFound" || code == "EntryNotFound") throw Error(message);
  throw HubUnavailable(message);
}

void HubRepository::Fail(const std::string& name, std::string_view problem) const {
  throw Error(fmt::format("{}: {}: {}", model_, name, problem));
}

}  // namespace outrider
