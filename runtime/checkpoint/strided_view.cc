#include "runtime/checkpoint/strided_view.h"

#include <fmt/core.h>

#include <algorithm>

#include "outrider/error.h"

namespace outrider {
namespace {

int64_t MultiplyAdd(int64_t left, int64_t right, int64_t addend = 0) {
  int64_t result = 0;
  if (__builtin_mul_overflow(left, right, &result) ||
      __builtin_add_overflow(result, addend, &result)) {
    throw Error("is too large: its size overflows");
  }
  return result;
}

}  // namespace

StridedView::StridedView(std::span<const std::byte> storage, int64_t element_size, int64_t offset,
                         std::span<const int64_t> shape, std::span<const int64_t> strides)
    : first_(storage.data()), size_(element_size), run_(element_size) {
  if (shape.size() != strides.size()) {
    throw Error(fmt::format("has {} dimensions, but {} strides", shape.size(), strides.size()));
  }
  // The other extents of an empty tensor get multiplied too, so they must not overflow either.
  for (const int64_t extent : shape) size_ = MultiplyAdd(size_, std::max<int64_t>(extent, 1));
  if (std::ranges::count(shape, 0) > 0) {
    size_ = 0;
    return;
  }

  int64_t end = MultiplyAdd(offset, element_size, element_size);
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 1) continue;
    const Axis axis{.extent = shape[i], .byte_stride = MultiplyAdd(strides[i], element_size)};
    end = MultiplyAdd(axis.extent - 1, axis.byte_stride, end);
    if (axes_.empty() && axis.byte_stride == run_) {
      run_ *= axis.extent;
    } else {
      axes_.push_back(axis);
    }
  }
  if (end > std::ssize(storage)) {
    throw Error(
        fmt::format("ends {} bytes past the end of its storage", end - std::ssize(storage)));
  }
  first_ += offset * element_size;
}

std::unique_ptr<std::byte[]> StridedView::Copy() const {
  auto copy = std::make_unique_for_overwrite<std::byte[]>(size_);
  if (size_ > 0) Gather(axes_.size(), first_, copy.get());
  return copy;
}

// Each axis at least doubles a size that fits 63 bits, which bounds the recursion.
std::byte* StridedView::Gather(size_t rank, const std::byte* from, std::byte* to) const {
  if (rank == 0) return std::copy_n(from, run_, to);
  const auto [extent, byte_stride] = axes_[rank - 1];
  for (int64_t i = 0; i < extent; ++i) to = Gather(rank - 1, from + i * byte_stride, to);
  return to;
}

}  // namespace outrider
