#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

namespace outrider {

// Whether its folder has this entry. A broken link counts, so that reading it reports the fault.
bool IsListed(const std::filesystem::path& path);

// Whether a name from an untrusted source, appended to a folder, stays inside it.
bool StaysInsideFolder(std::string_view name);

// An open regular file. Every failure throws Error with its path and the cause.
class File {
 public:
  // `flags` and `mode` are those of open(2).
  File(std::filesystem::path path, int flags, int mode = 0666);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& Path() const { return path_; }
  int Descriptor() const { return descriptor_; }
  uint64_t Size() const;
  void Write(std::string_view bytes) const;
  void Clear() const;
  // Waits until what was written is on the disk.
  void Sync() const;
  // Throws "PATH: cannot be VERB: " and the meaning of errno.
  [[noreturn]] void Fail(std::string_view verb) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

// A whole file, mapped for reading until destruction. Throws Error as File does.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> Bytes() const { return {static_cast<std::byte*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

}  // namespace outrider
