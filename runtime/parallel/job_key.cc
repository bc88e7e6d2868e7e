#include "runtime/parallel/job_key.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <unistd.h>

#include <boost/algorithm/string/trim.hpp>
#include <cerrno>
#include <filesystem>

#include "core/loader/text_file.h"
#include "outrider/error.h"
#include "runtime/checkpoint/files.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

unsigned char* DigestBytes(Digest& digest) {
  return reinterpret_cast<unsigned char*>(digest.data());
}

// Ranks race to make it, so it appears whole, and the first one stays.
void MakeSecretFile(const fs::path& path) {
  fs::create_directories(path.parent_path());
  const File draft(path.string() + "." + ToHex(RandomDigest()), O_WRONLY | O_CREAT | O_EXCL, 0600);
  draft.Write(ToHex(RandomDigest()));
  const bool exists = link(draft.Path().c_str(), path.c_str()) == 0 || errno == EEXIST;
  const int cause = errno;
  fs::remove(draft.Path());
  if (!exists) throw fs::filesystem_error("cannot link", path, {cause, std::generic_category()});
}

std::string UserSecret(const Environment& environment) {
  try {
    fs::path cache = environment("XDG_CACHE_HOME");
    if (cache.empty() && environment("HOME").empty()) throw Error("HOME is not set");
    if (cache.empty()) cache = fs::path(environment("HOME")) / ".cache";
    const fs::path path = cache / "outrider" / "job-secret";
    if (!IsListed(path)) MakeSecretFile(path);
    std::string secret = ReadTextFile(path);
    secret.erase(secret.find_last_not_of(" \r\n") + 1);
    if (secret.empty()) throw Error(path.string() + ": is empty");
    return secret;
  } catch (const std::runtime_error& error) {
    throw Error(fmt::format(
        "the ranks have no secret to know each other by ({}): set OUTRIDER_JOB_SECRET to the same "
        "random text for each",
        error.what()));
  }
}

}  // namespace

Digest RandomDigest() {
  Digest digest = {};
  if (RAND_bytes(DigestBytes(digest), digest.size()) != 1)
    throw Error("there is no source of randomness");
  return digest;
}

Digest Sign(std::string_view key, std::string_view message) {
  Digest digest = {};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(),
           DigestBytes(digest), nullptr) == nullptr) {
    throw Error("OpenSSL cannot compute HMAC-SHA-256");
  }
  return digest;
}

bool SameDigest(const Digest& a, const Digest& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string ToHex(const Digest& digest) {
  std::string text;
  for (const unsigned char byte : digest) text += fmt::format("{:02x}", byte);
  return text;
}

std::string JobKey(const Launch& launch, const Environment& environment) {
  // One that comes from a file may end in a line break on some machines only.
  std::string secret = boost::trim_copy(environment("OUTRIDER_JOB_SECRET"));
  if (secret.empty()) secret = launch.secret;
  if (secret.empty()) secret = UserSecret(environment);
  return ToHex(Sign(secret, launch.job_id));
}

}  // namespace outrider
