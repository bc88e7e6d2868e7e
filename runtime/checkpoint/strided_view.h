#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace outrider {

// Where a tensor's elements lie in a storage, which it does not own.
class StridedView {
 public:
  // `offset` and `strides` count elements. No number may be negative. Throws Error, with a message
  // that follows the tensor's name, unless every element lies inside `storage`.
  StridedView(std::span<const std::byte> storage, int64_t element_size, int64_t offset,
              std::span<const int64_t> shape, std::span<const int64_t> strides);

  // Bytes in the elements. With strides that overlap, that can be far more than the storage has.
  int64_t Size() const { return size_; }
  // Whether the storage has the elements end to end, in row-major order, from First().
  bool IsContiguous() const { return axes_.empty(); }
  const std::byte* First() const { return first_; }
  // The elements in row-major order.
  std::unique_ptr<std::byte[]> Copy() const;

 private:
  struct Axis {
    int64_t extent;
    int64_t byte_stride;
  };

  // Copies what the first `rank` of `axes_` span, and returns the end of what it wrote.
  std::byte* Gather(size_t rank, const std::byte* from, std::byte* to) const;

  const std::byte* first_;
  int64_t size_;
  // The bytes that the innermost axes hold end to end, and the other axes, from the inside out.
  int64_t run_;
  std::vector<Axis> axes_;
};

}  // namespace outrider
