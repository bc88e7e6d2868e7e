#include "runtime/checkpoint/torch_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

#include "outrider/error.h"
#include "runtime/checkpoint/pickle.h"
#include "runtime/checkpoint/strided_view.h"
#include "runtime/checkpoint/zip_archive.h"

namespace outrider {
namespace {

using Kind = PickleValue::Kind;
using Arguments = std::span<const PickleValue* const>;

constexpr size_t kMostDimensions = 64;
// Strided tensors are copied. Together they may take twice the file's size, and this much more.
constexpr int64_t kSpareCopyBytes = 1 << 20;
constexpr std::string_view kPickleName = "data.pkl";
// Files from before PyTorch 1.6 start with this number, pickled.
constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view kAdvice = "save only the weights, with torch.save(model.state_dict())";

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr std::string_view kTensorClass = "torch.Tensor";
constexpr std::string_view kUntypedStorage = "torch.storage.UntypedStorage";
// (storage, offset, shape, strides, requires_grad, hooks[, flags])
constexpr std::string_view kTensorV2 = "torch._utils._rebuild_tensor_v2";
// The same, with a dtype before the flags.
constexpr std::string_view kTensorV3 = "torch._utils._rebuild_tensor_v3";
// (tensor, requires_grad, hooks[, attributes])
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kParameterWithState = "torch._utils._rebuild_parameter_with_state";
// (function, class, the function's arguments, attributes)
constexpr std::string_view kTensorWithState = "torch._tensor._rebuild_from_type_v2";
constexpr std::array kStructureGlobals{kOrderedDict,        kTensorClass,    kUntypedStorage,
                                       kTensorV2,           kTensorV3,       kParameter,
                                       kParameterWithState, kTensorWithState};

struct StorageType {
  // A storage class or, for the newer types that have none, a dtype.
  std::string_view global;
  int size;
  DType type = DType::kOther;
};

constexpr StorageType kStorageTypes[] = {
    {"torch.FloatStorage", 4, DType::kFloat32},
    {"torch.HalfStorage", 2, DType::kFloat16},
    {"torch.BFloat16Storage", 2, DType::kBFloat16},
    {"torch.LongStorage", 8, DType::kInt64},
    {"torch.IntStorage", 4, DType::kInt32},
    {"torch.CharStorage", 1, DType::kInt8},
    {"torch.ByteStorage", 1, DType::kUInt8},
    {"torch.BoolStorage", 1, DType::kBool},
    {"torch.DoubleStorage", 8},
    {"torch.ShortStorage", 2},
    {"torch.ComplexFloatStorage", 8},
    {"torch.ComplexDoubleStorage", 16},
    {"torch.complex32", 4},
    {"torch.uint16", 2},
    {"torch.uint32", 4},
    {"torch.uint64", 8},
    {"torch.float8_e4m3fn", 1, DType::kFloat8},
    {"torch.float8_e4m3fnuz", 1},
    {"torch.float8_e5m2", 1},
    {"torch.float8_e5m2fnuz", 1},
    {"torch.float8_e8m0fnu", 1, DType::kExponent8},
    {"torch.float4_e2m1fn_x2", 1},
};

const StorageType* FindStorageType(std::string_view global) {
  const auto* found = std::ranges::find(kStorageTypes, global, &StorageType::global);
  return found == std::end(kStorageTypes) ? nullptr : found;
}

void CheckGlobal(std::string_view global) {
  if (std::ranges::count(kStructureGlobals, global) > 0 || FindStorageType(global)) return;
  throw Error(fmt::format("its pickle refers to {}, which is not allowed in a state dict: {}",
                          global, kAdvice));
}

struct Call {
  // Empty for a value that is not a call.
  std::string_view function;
  Arguments arguments;
};

Call AsCall(const PickleValue& value) {
  if (value.kind != Kind::kCall) return {};
  return {value.items[0]->text, value.items[1]->items};
}

// Errors from here to ReadTensor follow the tensor's name.
void RequirePart(bool holds, std::string_view part) {
  if (!holds) throw Error(fmt::format("has a malformed {}", part));
}

// The call that builds a tensor, from inside those that make it a parameter or give it attributes.
Call Unwrap(const PickleValue& value) {
  Call call = AsCall(value);
  if (call.function == kParameter || call.function == kParameterWithState) {
    RequirePart(!call.arguments.empty(), "parameter");
    call = AsCall(*call.arguments[0]);
  }
  if (call.function == kTensorWithState) {
    RequirePart(call.arguments.size() == 4 && call.arguments[1]->text == kTensorClass, "class");
    call = {call.arguments[0]->text, call.arguments[2]->items};
  }
  if (call.function != kTensorV2 && call.function != kTensorV3) {
    throw Error(fmt::format("is not a tensor, so this is not a flat state dict: {}", kAdvice));
  }
  return call;
}

int64_t AsCount(const PickleValue& value, std::string_view part) {
  RequirePart(value.kind == Kind::kInteger && value.integer >= 0, part);
  return value.integer;
}

std::vector<int64_t> AsCounts(const PickleValue& tuple, std::string_view part) {
  RequirePart(tuple.kind == Kind::kTuple && tuple.items.size() <= kMostDimensions, part);
  std::vector<int64_t> counts;
  counts.reserve(tuple.items.size());
  for (const PickleValue* item : tuple.items) counts.push_back(AsCount(*item, part));
  return counts;
}

class TorchArchive {
 public:
  explicit TorchArchive(std::string_view contents)
      : entries_(ListZipEntries(contents)),
        folder_(FindFolder(entries_)),
        copy_bytes_left_(2 * std::ssize(contents) + kSpareCopyBytes) {
    // Older versions wrote no such record.
    if (Find("byteorder").value_or("little") != "little") {
      throw Error("is not little-endian: load it in PyTorch and save it again");
    }
  }

  std::vector<FileTensor> ReadStateDict() {
    const Pickle pickle(*Find(kPickleName), CheckGlobal);
    const PickleValue& dict = pickle.Root();
    const Call call = AsCall(dict);
    if (dict.kind != Kind::kDict && (call.function != kOrderedDict || !call.arguments.empty())) {
      throw Error(fmt::format("does not hold a state dict: {}", kAdvice));
    }
    std::map<std::string_view, const PickleValue*> values;
    for (const auto& [key, value] : dict.entries) {
      if (key->kind != Kind::kString) throw Error("has a key that is not a tensor's name");
      if (!values.emplace(key->text, value).second) {
        throw Error(fmt::format("has two tensors named {}", key->text));
      }
    }
    std::vector<FileTensor> tensors;
    for (const auto& [name, value] : values) {
      try {
        tensors.push_back(ReadTensor(name, Unwrap(*value)));
      } catch (const Error& error) {
        throw Error(fmt::format("{} {}", name, error.what()));
      }
    }
    return tensors;
  }

 private:
  struct Storage {
    std::string_view class_name;
    std::span<const std::byte> bytes;
  };

  // Everything is in one folder, named after the file as it was first saved. Ends with its slash.
  static std::string_view FindFolder(const ZipEntries& entries) {
    for (const auto& [name, contents] : entries) {
      const size_t slash = name.find('/');
      if (slash != std::string_view::npos && name.substr(slash + 1) == kPickleName) {
        return name.substr(0, slash + 1);
      }
    }
    throw Error(fmt::format("is a ZIP archive, but not PyTorch's: it has no {}", kPickleName));
  }

  std::optional<std::string_view> Find(std::string_view name) const {
    const auto found = entries_.find(fmt::format("{}{}", folder_, name));
    return found == entries_.end() ? std::nullopt : std::optional(found->second);
  }

  // The id is ("storage", class, key, device, size). The bytes are the same from any device.
  Storage FindStorage(const PickleValue& value) const {
    RequirePart(value.kind == Kind::kPersistent, "storage");
    const Arguments id = value.items[0]->items;
    RequirePart(id.size() == 5 && id[0]->text == "storage" && id[2]->kind == Kind::kString,
                "storage");
    const std::string name = fmt::format("data/{}", id[2]->text);
    const std::optional<std::string_view> bytes = Find(name);
    if (!bytes) throw Error(fmt::format("is stored in {}, which the archive lacks", name));
    return {id[1]->text, std::as_bytes(std::span(*bytes))};
  }

  FileTensor ReadTensor(std::string_view name, const Call& call) {
    const Arguments arguments = call.arguments;
    const bool has_dtype = call.function == kTensorV3;
    const size_t required = has_dtype ? 7 : 6;
    RequirePart(arguments.size() == required || arguments.size() == required + 1, "argument list");
    if (arguments.size() > required && !arguments.back()->entries.empty()) {
      throw Error("is a negated or conjugated view: save a clone() of it");
    }
    const Storage storage = FindStorage(*arguments[0]);
    const StorageType* type = FindStorageType(has_dtype ? arguments[6]->text : storage.class_name);
    RequirePart(type != nullptr, "type");
    const int64_t offset = AsCount(*arguments[1], "offset");
    std::vector<int64_t> shape = AsCounts(*arguments[2], "shape");
    const StridedView view(storage.bytes, type->size, offset, shape,
                           AsCounts(*arguments[3], "stride"));

    std::unique_ptr<std::byte[]> copy = view.IsContiguous() ? nullptr : CopyWithinBudget(view);
    const std::span<const std::byte> bytes(copy ? copy.get() : view.First(), view.Size());
    return {
        {.name = std::string(name), .type = type->type, .shape = std::move(shape), .bytes = bytes},
        type->global,
        std::move(copy)};
  }

  std::unique_ptr<std::byte[]> CopyWithinBudget(const StridedView& view) {
    if (view.Size() > copy_bytes_left_) {
      throw Error(
          fmt::format("expands to {} bytes, too many for a file of this size: save it contiguous()",
                      view.Size()));
    }
    copy_bytes_left_ -= view.Size();
    return view.Copy();
  }

  ZipEntries entries_;
  std::string_view folder_;
  int64_t copy_bytes_left_;
};

void CheckIsZip(std::string_view contents) {
  if (contents.starts_with(kZipEntrySignature)) return;
  if (contents.size() < kZipEntrySignature.size()) {
    throw Error(fmt::format("is truncated: it has only {} bytes", contents.size()));
  }
  if (contents.substr(0, 32).find(kLegacyMagic) != std::string_view::npos) {
    throw Error("has the format from before PyTorch 1.6: load it in PyTorch and save it again");
  }
  throw Error("is not a PyTorch file: it is not a ZIP archive");
}

}  // namespace

std::vector<FileTensor> ParseTorchFile(std::span<const std::byte> contents,
                                       const std::filesystem::path& file) {
  const std::string_view text(reinterpret_cast<const char*>(contents.data()), contents.size());
  try {
    CheckIsZip(text);
    return TorchArchive(text).ReadStateDict();
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", file.string(), error.what()));
  }
}

}  // namespace outrider
