#include "outrider/checkpoint.h"

#include <fmt/format.h>

#include <cstring>

#include "outrider/error.h"

namespace outrider {

StoredTensor StoredTensor::Part(IndexRange rows, IndexRange columns) const {
  const auto within = [](IndexRange range, int64_t extent) {
    return range.first >= 0 && range.count > 0 && int64_t{range.first} + range.count <= extent;
  };
  const int64_t width = shape.size() == 2 ? shape[1] : 1;
  if (shape.empty() || shape.size() > 2 || !within(rows, shape[0]) || !within(columns, width)) {
    throw Error(fmt::format("tensor {} of shape [{}] has no part of {} x {} at {}, {}", name,
                            fmt::join(shape, ", "), rows.count, columns.count, rows.first,
                            columns.first));
  }
  StoredTensor part = *this;
  part.shape[0] = rows.count;
  if (shape.size() == 2) part.shape[1] = columns.count;
  if (part.dummy) {
    part.dummy->first += rows.first * (width + part.dummy->row_gap) + columns.first;
    part.dummy->row_length = columns.count;
    part.dummy->row_gap += width - columns.count;
    return part;
  }

  const int64_t first = rows.first * width + columns.first;
  const size_t row_bytes = columns.count * SizeOf(type);
  const std::byte* from = bytes.data() + first * SizeOf(type);
  if (columns.count < width) {
    const auto gathered = std::make_shared_for_overwrite<std::byte[]>(rows.count * row_bytes);
    for (int64_t row = 0; row < rows.count; ++row) {
      std::memcpy(gathered.get() + row * row_bytes, from + row * width * SizeOf(type), row_bytes);
    }
    part.copy = gathered;
    from = gathered.get();
  }
  part.bytes = {from, rows.count * row_bytes};
  return part;
}

}  // namespace outrider
