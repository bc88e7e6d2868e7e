#include "runtime/hub/hub_repository.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <thread>

#include "runtime/hub/progress_bar.h"

namespace outrider {
namespace {

// On a redirect to where a large file is stored, these describe that file.
constexpr std::string_view kLinkedSize = "x-linked-size";
constexpr std::string_view kLinkedEtag = "x-linked-etag";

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
    throw TransientError(fmt::format("HTTP {}", response.status));
  }
}

}  // namespace

bool IsCommitHash(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HubRepository::HubRepository(std::string model, const HubSettings& settings)
    : model_(std::move(model)), settings_(settings), http_(settings) {}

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
  if (partial.Size() > file.size) partial.Clear();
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
      HttpResponse response = http_.Head(Url(revision, name), kLinkedSize);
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
    Fail(name, fmt::format("{} gave no valid {}; is it a model hub?", settings_.endpoint, what));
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
    progress.emplace(file.name, held, file.size);
  };
  const auto append = [&](std::string_view bytes) {
    if (bytes.size() > file.size - held) discard("more");
    partial.Write(bytes);
    held += bytes.size();
    progress->Advance(bytes.size());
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
      fmt::format("{}: cannot get {} from {}: {}", model_, name, settings_.endpoint, cause.what());
  if (failures >= attempts) throw TransientError(message);
  spdlog::warn("{}; trying again", message);
  std::this_thread::sleep_for(settings_.retry_pause * (1 << std::min(failures - 1, 6)));
}

void HubRepository::Refuse(const HttpResponse& response, const std::string& revision,
                           const std::string& name) const {
  const std::string code = response.Header("x-error-code");
  const std::string& hub = settings_.endpoint;
  const std::string_view token_advice =
      settings_.token.empty() ? "set HF_TOKEN to a token that may read it"
                              : "check that your token (HF_TOKEN) is valid and may read it";
  std::string problem;
  if (code == "GatedRepo") {
    problem = fmt::format("is gated: ask for access at {}/{}, and {}", hub, model_, token_advice);
  } else if (code == "RevisionNotFound") {
    problem = fmt::format("has no revision \"{}\" on {}", revision, hub);
  } else if (code == "EntryNotFound") {
    problem = fmt::format("has no {} at revision {}", name, revision);
  } else if (code == "RepoNotFound" || response.status == 401) {
    problem = fmt::format(
        "is not a folder, and was not found on {} (HTTP {}): check the name; if the model is "
        "private, {}",
        hub, response.status, token_advice);
  } else if (response.status == 404) {
    problem = fmt::format(
        "{} was not found on {} at revision \"{}\" (HTTP 404): check the model's name and "
        "the revision",
        name, hub, revision);
  } else {
    problem = fmt::format("{} refused to give {} (HTTP {})", hub, name, response.status);
  }
  throw Error(fmt::format("{}: {}", model_, problem));
}

void HubRepository::Fail(const std::string& name, std::string_view problem) const {
  throw Error(fmt::format("{}: {}: {}", model_, name, problem));
}

}  // namespace outrider
