#include "runtime/cuda/cuda_linear.h"

#include <algorithm>
#include <vector>

#include "kernel_parts/stored_floats.h"
#include "runtime/argument_checks.h"
#include "runtime/cuda/kernels/rowwise.h"
#include "runtime/cuda/kernels/weights.h"

namespace outrider {
namespace {

class BorrowedLinear final : public Linear {
 public:
  BorrowedLinear(Matmul& matmul, const Matrix& weights, const LinearUse& use)
      : matmul_(matmul), weights_(weights), use_(use), algorithms_(matmul.Prepare(weights, use)) {}

  void Apply(const Matrix& in, const Matrix& out) override {
    CheckMatrix("a Linear's input", in, weights_.type, std::min(in.rows, use_.max_rows),
                weights_.columns);
    CheckMatrix("a Linear's output", out, use_.float_output ? DType::kFloat32 : weights_.type,
                in.rows, weights_.rows);
    matmul_.Run(algorithms_, weights_, in, out);
  }

 private:
  const Matmul& matmul_;
  Matrix weights_;
  LinearUse use_;
  const Matmul::Algorithms& algorithms_;
};

class CudaLinear final : public DenseLinear {
 public:
  CudaLinear(Device& device, const CudaQueue& queue, Matmul& matmul, StackedShape shape,
             const LinearUse& use)
      : device_(device),
        queue_(queue),
        weights_(device, device.ActivationType(), shape.outputs, shape.inputs),
        product_(matmul, weights_.View(), use) {}

  void Import(const StoredTensor& tensor, int first_row) {
    const Matrix to = weights_.View().Rows(first_row, static_cast<int>(tensor.shape[0]));
    if (tensor.dummy) {
      LaunchFillDummy(queue_, *tensor.dummy, to.data, to.type, tensor.Elements());
    } else if (tensor.type == to.type) {
      device_.Upload(to.data, tensor.bytes.data(), tensor.bytes.size());
    } else {
      Convert(tensor, to);
    }
  }

  // Waits for the device.
  bool IsFinite() {
    std::vector<uint8_t> found(weights_.View().rows);
    const DeviceArray<uint8_t> device_found(device_, found.size());
    LaunchZeroNonFinite(queue_, weights_.View(), device_found.Data());
    device_found.Download(found);
    device_.Wait();
    return std::ranges::count(found, 1) == 0;
  }

  void Apply(const Matrix& in, const Matrix& out) override { product_.Apply(in, out); }

  void LookUp(const TokenId* ids, const Matrix& out) override {
    const Matrix& weights = weights_.View();
    CheckMatrix("an embedding's output", out, weights.type, out.rows, weights.columns);
    LaunchCopyRows(queue_, weights, ids, out);
  }

 private:
  // A piece at a time, so that the tensor never has to fit twice.
  void Convert(const StoredTensor& tensor, const Matrix& to) {
    constexpr size_t kPieceBytes = size_t{16} << 20;
    const size_t element_bytes = SizeOf(tensor.type);
    DeviceArray<std::byte> piece(device_, std::min(kPieceBytes, tensor.bytes.size()));
    for (size_t done = 0; done < tensor.bytes.size(); done += kPieceBytes) {
      const auto bytes =
          tensor.bytes.subspan(done, std::min(kPieceBytes, tensor.bytes.size() - done));
      piece.Upload(bytes);
      LaunchConvert(queue_, piece.Data(), tensor.type, to.Row<uint16_t>(0) + done / element_bytes,
                    to.type, static_cast<int64_t>(bytes.size() / element_bytes));
    }
  }

  Device& device_;
  CudaQueue queue_;
  DeviceMatrix weights_;
  BorrowedLinear product_;
};

}  // namespace

std::unique_ptr<DenseLinear> MakeCudaLinear(Device& device, const CudaQueue& queue, Matmul& matmul,
                                            std::span<const StoredTensor> parts,
                                            const LinearUse& use) {
  auto linear = std::make_unique<CudaLinear>(device, queue, matmul, CheckStack(parts), use);
  int first_row = 0;
  for (const StoredTensor& part : parts) {
    linear->Import(part, first_row);
    first_row += static_cast<int>(part.shape[0]);
  }
  if (!linear->IsFinite()) {
    for (const StoredTensor& part : parts) RequireFinite(part, device.ActivationType());
  }
  return linear;
}

std::unique_ptr<Linear> BorrowCudaMatrix(Matmul& matmul, const Matrix& weights,
                                         const LinearUse& use) {
  return std::make_unique<BorrowedLinear>(matmul, weights, use);
}

}  // namespace outrider
