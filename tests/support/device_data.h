// Moves test data to and from a device through its public interface, and compares the results.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/matrix.h"
#include "runtime/float_formats.h"

namespace outrider::test {

inline const char* TypeName(DType type) {
  if (type == DType::kFloat32) return "float32";
  return type == DType::kBFloat16 ? "bfloat16" : "float16";
}

inline float RoundTo(DType type, float value) {
  if (type == DType::kFloat32) return value;
  return type == DType::kBFloat16 ? FromBFloat16(ToBFloat16(value)) : FromFloat16(ToFloat16(value));
}

// The relative error of rounding once to `type`. For float32, it allows for a short computation.
inline double Precision(DType type) {
  if (type == DType::kFloat32) return 1e-6;
  return type == DType::kBFloat16 ? 0x1p-8 : 0x1p-11;
}

inline std::vector<std::byte> Encode(DType type, std::span<const float> values) {
  std::vector<std::byte> bytes(values.size() * SizeOf(type));
  for (size_t i = 0; i < values.size(); ++i) {
    if (type == DType::kFloat32) {
      std::memcpy(&bytes[i * 4], &values[i], 4);
    } else {
      const uint16_t bits = type == DType::kBFloat16 ? ToBFloat16(values[i]) : ToFloat16(values[i]);
      std::memcpy(&bytes[i * 2], &bits, 2);
    }
  }
  return bytes;
}

inline void Decode(DType type, const std::byte* bytes, std::span<float> values) {
  if (type == DType::kFloat32) {
    std::memcpy(values.data(), bytes, values.size_bytes());
    return;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, bytes + i * 2, 2);
    values[i] = type == DType::kBFloat16 ? FromBFloat16(bits) : FromFloat16(bits);
  }
}

// Row-major floats on the host.
struct HostMatrix {
  HostMatrix() = default;
  HostMatrix(int row_count, int column_count, float fill = 0)
      : rows(row_count), columns(column_count), values(Offset(row_count), fill) {}

  std::span<float> operator[](int row) { return std::span(values).subspan(Offset(row), columns); }
  std::span<const float> operator[](int row) const {
    return std::span(values).subspan(Offset(row), columns);
  }
  size_t Offset(int row) const { return static_cast<size_t>(row) * columns; }

  HostMatrix Rows(int first, int count) const { return Block(first, count, 0, columns); }
  HostMatrix Block(int first_row, int row_count, int first_column, int column_count) const {
    HostMatrix block(0, column_count);
    for (int row = first_row; row < first_row + row_count; ++row) {
      block.AddRow((*this)[row].subspan(first_column, column_count));
    }
    return block;
  }
  void AddRow(std::span<const float> row) {
    columns = static_cast<int>(row.size());
    values.insert(values.end(), row.begin(), row.end());
    ++rows;
  }
  HostMatrix RoundedTo(DType type) const {
    HostMatrix rounded = *this;
    for (float& value : rounded.values) value = RoundTo(type, value);
    return rounded;
  }

  int rows = 0;
  int columns = 0;
  std::vector<float> values;
};

inline HostMatrix RandomMatrix(int rows, int columns, const DummyValues& distribution) {
  HostMatrix matrix(rows, columns);
  for (size_t i = 0; i < matrix.values.size(); ++i) matrix.values[i] = distribution.At(i);
  return matrix;
}

template <typename T>
DeviceArray<T> ToDevice(Device& device, const std::vector<T>& values) {
  DeviceArray<T> array(device, values.size());
  array.Upload(values);
  return array;
}

// Waits for the device.
template <typename T>
std::vector<T> ToHost(Device& device, const DeviceArray<T>& array) {
  std::vector<T> values(array.Size());
  array.Download(values);
  device.Wait();
  return values;
}

// Rounds to the view's type. The gaps between its rows stay as they are.
inline void UploadMatrix(Device& device, const HostMatrix& from, const Matrix& to) {
  const std::vector<std::byte> bytes = Encode(to.type, from.values);
  if (to.stride == to.columns) return device.Upload(to.data, bytes.data(), bytes.size());
  const size_t row_bytes = to.columns * SizeOf(to.type);
  for (int row = 0; row < from.rows; ++row) {
    device.Upload(to.Rows(row, 1).data, &bytes[row * row_bytes], row_bytes);
  }
}

// Waits for the device.
inline HostMatrix DownloadMatrix(Device& device, const Matrix& from) {
  HostMatrix matrix(from.rows, from.columns);
  if (from.rows == 0) return matrix;
  std::vector<std::byte> bytes(((from.rows - 1) * from.stride + from.columns) * SizeOf(from.type));
  device.Download(bytes.data(), from.data, bytes.size());
  device.Wait();
  for (int row = 0; row < from.rows; ++row) {
    Decode(from.type, &bytes[row * from.stride * SizeOf(from.type)], matrix[row]);
  }
  return matrix;
}

// One assertion, which names the first element for which accept(row, column) is false.
template <typename Accept>
void CheckElements(std::string_view what, const HostMatrix& actual, const HostMatrix& expected,
                   const Accept& accept) {
  BOOST_TEST_REQUIRE((actual.rows == expected.rows && actual.columns == expected.columns),
                     what << " has the wrong shape");
  int wrong = 0;
  std::string first;
  for (int row = 0; row < actual.rows; ++row) {
    for (int column = 0; column < actual.columns; ++column) {
      if (accept(row, column) || wrong++ > 0) continue;
      first = fmt::format("[{}][{}] is {}, not {}", row, column, actual[row][column],
                          expected[row][column]);
    }
  }
  BOOST_TEST(wrong == 0, fmt::format("{}: {} of {} x {} elements are wrong; {}", what, wrong,
                                     actual.rows, actual.columns, first));
}

struct Tolerance {
  double relative = 0;
  double absolute = 0;

  // An infinity is close to itself alone, and a NaN to nothing.
  bool Allows(double actual, double expected) const {
    if (std::isinf(expected)) return actual == expected;
    return std::abs(actual - expected) <= absolute + relative * std::abs(expected);
  }
};

inline void CheckClose(std::string_view what, const HostMatrix& actual, const HostMatrix& expected,
                       Tolerance tolerance) {
  CheckElements(what, actual, expected, [&](int row, int column) {
    return tolerance.Allows(actual[row][column], expected[row][column]);
  });
}

// The same bits, and no NaN.
inline void CheckIdentical(std::string_view what, const HostMatrix& actual,
                           const HostMatrix& expected) {
  CheckElements(what, actual, expected, [&](int row, int column) {
    const float value = actual[row][column];
    return !std::isnan(value) &&
           std::bit_cast<uint32_t>(value) == std::bit_cast<uint32_t>(expected[row][column]);
  });
}

enum class Layout { kCompact, kStrided };

inline const char* LayoutName(Layout layout) {
  return layout == Layout::kStrided ? "strided" : "compact";
}

// A device matrix inside a frame of known values, which shows a write outside it.
class FramedMatrix {
 public:
  // Starts as NaN, so that an element that nothing wrote shows too.
  FramedMatrix(Device& device, DType type, int rows, int columns, Layout layout = Layout::kCompact)
      : FramedMatrix(device, type, HostMatrix(rows, columns, NAN), layout) {}
  FramedMatrix(Device& device, DType type, const HostMatrix& values,
               Layout layout = Layout::kCompact)
      : device_(device),
        margin_(layout == Layout::kStrided ? 8 : 0),
        memory_(device, type, values.rows + 2, values.columns + 3 * margin_),
        view_(memory_.View().Rows(1, values.rows).Columns(margin_, values.columns)) {
    Write(values);
  }

  const Matrix& View() const { return view_; }

  void Write(const HostMatrix& values) {
    HostMatrix whole(Whole().rows, Whole().columns, kFrame);
    for (int row = 0; row < view_.rows; ++row) {
      std::ranges::copy(values[row], whole[row + 1].begin() + margin_);
    }
    UploadMatrix(device_, whole, Whole());
  }

  // Waits for the device, and checks the frame.
  HostMatrix Read() const {
    HostMatrix whole = DownloadMatrix(device_, Whole());
    HostMatrix values = whole.Block(1, view_.rows, margin_, view_.columns);
    for (int row = 0; row < view_.rows; ++row) {
      std::fill_n(whole[row + 1].begin() + margin_, view_.columns, kFrame);
    }
    CheckIdentical("the frame around a matrix", whole,
                   HostMatrix(whole.rows, whole.columns, kFrame));
    return values;
  }

 private:
  static constexpr float kFrame = 768;

  Matrix Whole() const {
    return memory_.View().Columns(0, static_cast<int>(memory_.View().stride));
  }

  Device& device_;
  int margin_;
  DeviceMatrix memory_;
  Matrix view_;
};

// Owns the bytes of a stored tensor. They lie at an odd address, as a checkpoint's may.
class TestTensor {
 public:
  TestTensor(DType type, const HostMatrix& values)
      : type_(type), shape_{values.rows, values.columns}, bytes_(Encode(type, values.values)) {
    bytes_.insert(bytes_.begin(), std::byte{0});
  }

  StoredTensor AsMatrix() const { return {"matrix", type_, shape_, std::span(bytes_).subspan(1)}; }
  StoredTensor AsVector() const {
    return {"vector", type_, {shape_[0] * shape_[1]}, std::span(bytes_).subspan(1)};
  }

 private:
  DType type_;
  std::vector<int64_t> shape_;
  std::vector<std::byte> bytes_;
};

}  // namespace outrider::test
