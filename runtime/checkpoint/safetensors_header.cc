#include "runtime/checkpoint/safetensors_header.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <boost/json/parse.hpp>
#include <cstring>
#include <limits>

#include "outrider/error.h"
#include "runtime/checkpoint/json_field.h"

namespace outrider {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used as they are stored");

constexpr uint64_t kLongestHeader = 100'000'000;
constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

struct ElementType {
  std::string_view name;
  DType type;
  int bits;
};

constexpr std::array<ElementType, 22> kElementTypes{{
    {"F32", DType::kFloat32, 32},      {"F16", DType::kFloat16, 16},
    {"BF16", DType::kBFloat16, 16},    {"I64", DType::kInt64, 64},
    {"I32", DType::kInt32, 32},        {"I8", DType::kInt8, 8},
    {"U8", DType::kUInt8, 8},          {"BOOL", DType::kBool, 8},
    {"F64", DType::kOther, 64},        {"U64", DType::kOther, 64},
    {"C64", DType::kOther, 64},        {"U32", DType::kOther, 32},
    {"I16", DType::kOther, 16},        {"U16", DType::kOther, 16},
    {"F8_E4M3", DType::kFloat8, 8},    {"F8_E5M2", DType::kOther, 8},
    {"F8_E8M0", DType::kExponent8, 8}, {"F6_E2M3", DType::kOther, 6},
    {"F6_E3M2", DType::kOther, 6},     {"F4", DType::kOther, 4},
    {"F8_E4M3FNUZ", DType::kOther, 8}, {"F8_E5M2FNUZ", DType::kOther, 8},
}};

[[noreturn]] void Fail(const std::filesystem::path& file, std::string_view problem) {
  throw Error(fmt::format("{}: {}", file.string(), problem));
}

// The JSON text that follows the file's first eight bytes, which hold its length.
std::string_view FindHeader(std::span<const std::byte> contents,
                            const std::filesystem::path& file) {
  std::string_view text(reinterpret_cast<const char*>(contents.data()), contents.size());
  uint64_t length = 0;
  if (text.size() < sizeof length) {
    Fail(file, fmt::format("is truncated: it has only {} bytes", text.size()));
  }
  std::memcpy(&length, text.data(), sizeof length);
  text.remove_prefix(sizeof length);
  if (length > kLongestHeader) {
    Fail(file, fmt::format("is not a safetensors file: it claims a header of {} bytes", length));
  }
  if (length > text.size()) {
    Fail(file, fmt::format("is truncated: its header needs {} bytes, but {} remain", length,
                           text.size()));
  }
  return text.substr(0, length);
}

FileTensor ParseEntry(std::string_view name, const JsonField& entry,
                      std::span<const std::byte> data) {
  const auto* type = std::ranges::find(kElementTypes, entry["dtype"].String(), &ElementType::name);
  if (type == kElementTypes.end()) entry["dtype"].FailExpecting("a safetensors type");

  StoredTensor tensor{.name = std::string(name), .type = type->type};
  int64_t bits = type->bits;
  for (const JsonField& extent : entry["shape"].Items()) {
    tensor.shape.push_back(extent.Integer(0, kLargest));
    if (__builtin_mul_overflow(bits, tensor.shape.back(), &bits)) {
      entry["shape"].Fail("is too large: its size overflows");
    }
  }

  const std::vector<JsonField> offsets = entry["data_offsets"].Items();
  if (offsets.size() != 2) entry["data_offsets"].FailExpecting("two numbers");
  const int64_t begin = offsets[0].Integer(0, kLargest);
  const int64_t end = offsets[1].Integer(begin, kLargest);
  if (bits % 8 != 0 || end - begin != bits / 8) {
    entry.Fail(fmt::format("has offsets that span {} bytes, but {} [{}] takes {}", end - begin,
                           type->name, fmt::join(tensor.shape, ", "),
                           static_cast<double>(bits) / 8));
  }
  if (end > std::ssize(data)) {
    entry.Fail(fmt::format("ends {} bytes past the end of the file, which is truncated",
                           end - std::ssize(data)));
  }
  tensor.bytes = data.subspan(begin, end - begin);
  return {std::move(tensor), type->name};
}

void CheckCoverage(std::vector<FileTensor>& entries, std::span<const std::byte> data,
                   const std::filesystem::path& file) {
  std::ranges::sort(entries, {}, [](const FileTensor& entry) {
    return std::pair(entry.tensor.bytes.data(), entry.tensor.bytes.size());
  });
  size_t covered = 0;
  for (const FileTensor& entry : entries) {
    const size_t begin = entry.tensor.bytes.data() - data.data();
    if (begin != covered) {
      Fail(file, fmt::format("{} {}", entry.tensor.name,
                             begin < covered ? "overlaps another tensor"
                                             : "follows bytes that belong to no tensor"));
    }
    covered += entry.tensor.bytes.size();
  }
  if (covered != data.size()) {
    Fail(file, fmt::format("has {} bytes after its last tensor", data.size() - covered));
  }
}

}  // namespace

std::vector<FileTensor> ParseSafetensors(std::span<const std::byte> contents,
                                         const std::filesystem::path& file) {
  const std::string_view text = FindHeader(contents, file);
  const std::span<const std::byte> data = contents.subspan(sizeof(uint64_t) + text.size());
  boost::json::error_code error;
  const boost::json::value document = boost::json::parse(text, error);
  if (error) Fail(file, fmt::format("its header is not valid JSON: {}", error.message()));
  if (!document.is_object()) Fail(file, "its header is not a JSON object");

  const JsonField header(document, file);
  std::vector<FileTensor> entries;
  for (const std::string_view name : header.Keys()) {
    if (name != "__metadata__") entries.push_back(ParseEntry(name, header[name], data));
  }
  CheckCoverage(entries, data, file);
  return entries;
}

}  // namespace outrider
