#include "runtime/hub/content_hash.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <boost/algorithm/string/predicate.hpp>
#include <memory>
#include <vector>

#include "outrider/error.h"
#include "runtime/checkpoint/files.h"
#include "runtime/log/long_task.h"

namespace outrider {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

void CheckOpenSsl(int status) {
  if (status != 1) throw Error("OpenSSL cannot compute the hash of a download");
}

// In hexadecimal, of `prefix` and then the file.
std::string HashFile(const std::filesystem::path& path, const EVP_MD* kind,
                     std::string_view prefix = "") {
  const File file(path, O_RDONLY);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!hash) throw std::bad_alloc();
  CheckOpenSsl(EVP_DigestInit_ex(hash.get(), kind, nullptr));
  CheckOpenSsl(EVP_DigestUpdate(hash.get(), prefix.data(), prefix.size()));
  std::vector<char> piece(1 << 20);
  LongTask task("Checking the download", file.Size(), "bytes");
  while (const ssize_t size = read(file.Descriptor(), piece.data(), piece.size())) {
    if (size < 0) file.Fail("read");
    CheckOpenSsl(EVP_DigestUpdate(hash.get(), piece.data(), size));
    task.Advance(size);
  }
  std::vector<unsigned char> digest(EVP_MD_get_size(kind));
  CheckOpenSsl(EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace

bool IsContentHash(std::string_view etag) {
  return (etag.size() == kSha1Digits || etag.size() == kSha256Digits) &&
         etag.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
}

bool FitsEtag(const std::filesystem::path& file, std::string_view etag) {
  if (!IsContentHash(etag)) return true;
  if (etag.size() == kSha256Digits) return boost::iequals(etag, HashFile(file, EVP_sha256()));
  const std::string git_header = fmt::format("blob {}", std::filesystem::file_size(file)) + '\0';
  // A mirror may give the SHA-1 of the bytes alone.
  return boost::iequals(etag, HashFile(file, EVP_sha1(), git_header)) ||
         boost::iequals(etag, HashFile(file, EVP_sha1()));
}

}  // namespace outrider
