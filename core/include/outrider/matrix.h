#pragma once

#include <cstddef>
#include <cstdint>

#include "outrider/device.h"
#include "outrider/types.h"

namespace outrider {

// A view of row-major device memory, which it does not own. Operations need `data` and `stride` to
// keep every row aligned to 16 bytes.
struct Matrix {
  void* data = nullptr;
  DType type = DType::kFloat32;
  int rows = 0;
  int columns = 0;
  // Elements from one row to the next.
  int64_t stride = 0;

  Matrix Rows(int first, int count) const {
    return {static_cast<std::byte*>(data) + first * stride * SizeOf(type), type, count, columns,
            stride};
  }
  Matrix Columns(int first, int count) const {
    return {static_cast<std::byte*>(data) + first * SizeOf(type), type, rows, count, stride};
  }
  template <typename T>
  OUTRIDER_HOST_DEVICE T* Row(int row) const {
    return static_cast<T*>(data) + row * stride;
  }
};

// Owns the zeroed device memory of a matrix, with rows padded to 16 bytes.
class DeviceMatrix {
 public:
  DeviceMatrix() = default;
  DeviceMatrix(Device& device, DType type, int rows, int columns)
      : memory_(device, Bytes(type, rows, columns)),
        view_{memory_.Data(), type, rows, columns, Stride(type, columns)} {}

  static size_t Bytes(DType type, int rows, int columns) {
    return rows * Stride(type, columns) * SizeOf(type);
  }

  const Matrix& View() const { return view_; }
  Matrix FirstRows(int count) const { return view_.Rows(0, count); }

 private:
  static int64_t Stride(DType type, int columns) {
    const auto unit = static_cast<int64_t>(16 / SizeOf(type));
    return CeilDiv<int64_t>(columns, unit) * unit;
  }

  DeviceArray<std::byte> memory_;
  Matrix view_;
};

}  // namespace outrider
