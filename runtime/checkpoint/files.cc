#include "runtime/checkpoint/files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "outrider/error.h"

namespace outrider {

bool IsListed(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

bool StaysInsideFolder(std::string_view name) {
  const auto is_control = [](unsigned char letter) { return letter < ' '; };
  const auto is_not_a_name = [](const auto& part) {
    return part.empty() || part == "." || part == "..";
  };
  const std::filesystem::path path(name);
  return !name.empty() && path.is_relative() && std::ranges::none_of(name, is_control) &&
         std::none_of(path.begin(), path.end(), is_not_a_name);
}

// O_NONBLOCK keeps a named pipe from hanging the open; a regular file ignores it.
File::File(std::filesystem::path path, int flags, int mode)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), flags | O_CLOEXEC | O_NONBLOCK, mode)) {
  if (descriptor_ < 0) Fail("opened");
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    throw Error(fmt::format("{}: is not a regular file", path_.string()));
  }
}

File::~File() { close(descriptor_); }

uint64_t File::Size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) Fail("measured");
  return status.st_size;
}

void File::Write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) Fail("written");
    if (written > 0) bytes.remove_prefix(written);
  }
}

void File::Clear() const {
  if (ftruncate(descriptor_, 0) != 0) Fail("emptied");
}

void File::Sync() const {
  if (fsync(descriptor_) != 0) Fail("written");
}

void File::Fail(std::string_view verb) const {
  const int cause = errno;
  throw Error(fmt::format("{}: cannot be {}: {}", path_.string(), verb, std::strerror(cause)));
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  const File file(path, O_RDONLY);
  size_ = file.Size();
  if (size_ == 0) return;
  address_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.Descriptor(), 0);
  if (address_ == MAP_FAILED) file.Fail("mapped");
}

MappedFile::~MappedFile() {
  if (size_ > 0) munmap(address_, size_);
}

}  // namespace outrider
