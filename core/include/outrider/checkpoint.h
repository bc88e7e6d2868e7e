#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "outrider/noise.h"
#include "outrider/types.h"

namespace outrider {

// Stands in for the bytes of a dummy tensor, so that a device can make them where they are needed.
struct DummyValues {
  uint64_t seed = 0;
  float mean = 0;
  float spread = 0;
  // For a part of a tensor: where it starts, and how many elements lie between its rows.
  uint64_t first = 0;
  uint32_t row_length = 0;
  uint32_t row_gap = 0;

  // Element `index` in row-major order, uniform within `spread` of `mean`.
  OUTRIDER_HOST_DEVICE float At(uint64_t index) const {
    if (row_gap > 0) index += index / row_length * row_gap;
    const auto bits = static_cast<int32_t>(RandomBits(seed, first + index) >> 32);
    return mean + spread * (static_cast<float>(bits) * 0x1p-31F);
  }
};

struct IndexRange {
  int first = 0;
  int count = 0;
};

// A tensor as its checkpoint holds it. Valid while that checkpoint lives.
struct StoredTensor {
  std::string name;
  DType type = DType::kFloat32;
  std::vector<int64_t> shape;
  // Host memory, row-major and little-endian, with no promise of alignment. Empty for a dummy.
  std::span<const std::byte> bytes;
  std::optional<DummyValues> dummy;
  // Holds `bytes` if they are not the checkpoint's own.
  std::shared_ptr<const std::byte[]> copy;

  int64_t Elements() const {
    int64_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    return count;
  }

  // Part of a matrix, or of a vector, which counts as one column. It reads nothing outside
  // the part, and copies only if columns are left out. Throws Error if the tensor lacks the part.
  StoredTensor Part(IndexRange rows, IndexRange columns) const;
};

// A model's tensors by name. Thread-safe.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  // Whether the files hold this tensor. A dummy checkpoint has no files, and makes up what is
  // asked.
  virtual bool Has(const std::string& name) const = 0;
  virtual std::vector<std::string> Names() const = 0;
  // Those that begin with `prefix`.
  virtual std::vector<std::string> NamesUnder(const std::string& prefix) const {
    std::vector<std::string> names = Names();
    std::erase_if(names, [&](const std::string& name) { return !name.starts_with(prefix); });
    return names;
  }
  // A tensor of any type and shape. Throws Error, naming it and the file, if it is missing.
  virtual StoredTensor Get(const std::string& name) const = 0;
  // A float32, float16 or bfloat16 tensor. Throws Error, naming it and the file, if it is missing
  // or has another type or shape.
  virtual StoredTensor GetFloats(const std::string& name,
                                 const std::vector<int64_t>& shape) const = 0;
};

}  // namespace outrider
