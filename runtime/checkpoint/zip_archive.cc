#include "runtime/checkpoint/zip_archive.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/checkpoint/byte_reader.h"

namespace outrider {
namespace {

constexpr std::string_view kDirectorySignature = "PK\1\2";
constexpr std::string_view kEndSignature = "PK\5\6";
constexpr std::string_view kEnd64Signature = "PK\6\6";
constexpr std::string_view kLocatorSignature = "PK\6\7";
constexpr size_t kEndSize = 22;
constexpr size_t kLocatorSize = 20;
constexpr size_t kLongestComment = 0xFFFF;
constexpr uint16_t kEncryptedFlag = 1;
constexpr uint16_t kZip64Tag = 1;
// In a 32-bit field: the value is in the ZIP64 field.
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;

void TakeSignature(ByteReader& reader, std::string_view signature) {
  if (reader.Take(signature.size()) != signature) {
    throw Error("its ZIP archive is damaged: a record is not where the directory places it");
  }
}

// Reads from just after the signature of the record at `offset`.
ByteReader RecordAt(std::string_view archive, uint64_t offset, std::string_view signature) {
  ByteReader reader(archive, "its ZIP archive");
  reader.Take(offset);
  TakeSignature(reader, signature);
  return reader;
}

size_t FindEndRecord(std::string_view archive) {
  const size_t first = archive.size() - std::min(archive.size(), kEndSize + kLongestComment);
  const size_t found = archive.substr(first).rfind(kEndSignature);
  if (found == std::string_view::npos) {
    throw Error("is truncated: its ZIP archive has no directory at the end");
  }
  return first + found;
}

// The central directory, which lists the entries.
ByteReader FindDirectory(std::string_view archive) {
  const size_t end_offset = FindEndRecord(archive);
  ByteReader end = RecordAt(archive, end_offset, kEndSignature);
  end.Take(8);  // Disk numbers and entry counts.
  uint64_t size = end.Read<uint32_t>();
  uint64_t offset = end.Read<uint32_t>();
  end.Take(end.Read<uint16_t>());  // The comment.

  if (end_offset >= kLocatorSize &&
      archive.substr(end_offset - kLocatorSize).starts_with(kLocatorSignature)) {
    ByteReader locator = RecordAt(archive, end_offset - kLocatorSize, kLocatorSignature);
    locator.Take(4);  // A disk number.
    ByteReader end64 = RecordAt(archive, locator.Read<uint64_t>(), kEnd64Signature);
    end64.Take(36);  // Its own size, versions, disk numbers and entry counts.
    size = end64.Read<uint64_t>();
    offset = end64.Read<uint64_t>();
  }
  ByteReader whole(archive, "its ZIP archive");
  whole.Take(offset);
  return {whole.Take(size), "its ZIP directory"};
}

// Empty if there is none.
ByteReader FindZip64Field(std::string_view extra_fields) {
  constexpr const char* kWhat = "a ZIP64 field";
  for (ByteReader fields(extra_fields, kWhat); !fields.AtEnd();) {
    const auto tag = fields.Read<uint16_t>();
    const std::string_view field = fields.Take(fields.Read<uint16_t>());
    if (tag == kZip64Tag) return {field, kWhat};
  }
  return {"", kWhat};
}

// The size comes from the directory, since an entry with a data descriptor has none in its header.
// The header has extra fields of its own, which is where PyTorch pads for alignment.
std::string_view ContentsAt(std::string_view archive, uint64_t header_offset, uint64_t size) {
  ByteReader entry = RecordAt(archive, header_offset, kZipEntrySignature);
  entry.Take(22);  // What the directory repeats.
  const auto name_size = entry.Read<uint16_t>();
  const auto extra_size = entry.Read<uint16_t>();
  entry.Take(name_size + extra_size);
  return entry.Take(size);
}

ZipEntries::value_type ReadEntry(ByteReader& directory, std::string_view archive) {
  TakeSignature(directory, kDirectorySignature);
  directory.Take(4);  // Versions.
  const auto flags = directory.Read<uint16_t>();
  const auto method = directory.Read<uint16_t>();
  directory.Take(8);  // The time and the checksum.
  uint64_t stored_size = directory.Read<uint32_t>();
  uint64_t size = directory.Read<uint32_t>();
  const auto name_size = directory.Read<uint16_t>();
  const auto extra_size = directory.Read<uint16_t>();
  const auto comment_size = directory.Read<uint16_t>();
  directory.Take(8);  // A disk number and attributes.
  uint64_t offset = directory.Read<uint32_t>();
  const std::string_view name = directory.Take(name_size);
  ByteReader zip64 = FindZip64Field(directory.Take(extra_size));
  directory.Take(comment_size);

  for (uint64_t* field : {&size, &stored_size, &offset}) {
    if (*field == kSeeZip64) *field = zip64.Read<uint64_t>();
  }
  if (method != 0 || (flags & kEncryptedFlag) != 0 || stored_size != size) {
    throw Error(
        fmt::format("its entry {} is compressed or encrypted, so it cannot be mapped", name));
  }
  return {name, ContentsAt(archive, offset, size)};
}

}  // namespace

ZipEntries ListZipEntries(std::string_view archive) {
  ZipEntries entries;
  for (ByteReader directory = FindDirectory(archive); !directory.AtEnd();) {
    const auto [place, is_new] = entries.insert(ReadEntry(directory, archive));
    if (!is_new) throw Error(fmt::format("has two entries named {}", place->first));
  }
  return entries;
}

}  // namespace outrider
