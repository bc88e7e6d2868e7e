#include "runtime/cuda/cuda_linear.h"

#include <algorithm>
#include <vector>

#include "kernel_parts/chained_weights.h"
#include "kernel_parts/stored_floats.h"
#include "runtime/argument_checks.h"
#include "runtime/cuda/kernels/dense_gemm.h"
#include "runtime/cuda/kernels/rescore.h"
#include "runtime/cuda/kernels/rowwise.h"
#include "runtime/cuda/kernels/weights.h"

namespace outrider {
namespace {

class BorrowedLinear final : public Linear {
 public:
  BorrowedLinear(Matmul& matmul, const Matrix& weights, const LinearUse& use)
      : matmul_(matmul), weights_(weights), use_(use), algorithms_(matmul.Prepare(weights, use)) {}

  void Apply(const Matrix& in, const Matrix& out) override { Multiply(in, out, {}); }

  void Multiply(const Matrix& in, const Matrix& out, std::span<const std::byte> next_weights) {
    CheckMatrix("a Linear's input", in, weights_.type, std::min(in.rows, use_.max_rows),
                weights_.columns);
    CheckMatrix("a Linear's output", out, use_.float_output ? DType::kFloat32 : weights_.type,
                in.rows, weights_.rows);
    matmul_.Run(algorithms_, weights_, in, out, next_weights);
  }

 private:
  const Matmul& matmul_;
  Matrix weights_;
  LinearUse use_;
  const Matmul::Algorithms& algorithms_;
};

// Fills a device's matrix with the stacked parts of a checkpoint.
class WeightImporter {
 public:
  WeightImporter(Device& device, const CudaQueue& queue) : device_(device), queue_(queue) {}

  // Waits for the device. Throws Error for a part that is not finite.
  void Import(std::span<const StoredTensor> parts, const Matrix& weights) {
    int first_row = 0;
    for (const StoredTensor& part : parts) {
      const Matrix to = weights.Rows(first_row, static_cast<int>(part.shape[0]));
      first_row += to.rows;
      if (part.dummy) {
        LaunchFillDummy(queue_, *part.dummy, to.data, to.type, part.Elements());
      } else if (part.type == to.type) {
        device_.Upload(to.data, part.bytes.data(), part.bytes.size());
      } else {
        Convert(part, to);
      }
    }
    if (IsFinite(weights)) return;
    for (const StoredTensor& part : parts) RequireFinite(part, weights.type);
  }

 private:
  bool IsFinite(const Matrix& weights) {
    std::vector<uint8_t> found(weights.rows);
    const DeviceArray<uint8_t> device_found(device_, found.size());
    LaunchZeroNonFinite(queue_, weights, device_found.Data());
    device_found.Download(found);
    device_.Wait();
    return std::ranges::count(found, 1) == 0;
  }

  // A piece at a time, so that the tensor never has to fit twice.
  void Convert(const StoredTensor& tensor, const Matrix& to) {
    constexpr size_t kPieceBytes = size_t{16} << 20;
    const size_t element_bytes = SizeOf(tensor.type);
    if (const size_t bytes = std::min(kPieceBytes, tensor.bytes.size()); piece_.Size() < bytes)
      piece_ = DeviceArray<std::byte>(device_, bytes);
    for (size_t done = 0; done < tensor.bytes.size(); done += kPieceBytes) {
      const auto bytes =
          tensor.bytes.subspan(done, std::min(kPieceBytes, tensor.bytes.size() - done));
      piece_.Upload(bytes);
      LaunchConvert(queue_, piece_.Data(), tensor.type, to.Row<uint16_t>(0) + done / element_bytes,
                    to.type, static_cast<int64_t>(bytes.size() / element_bytes));
    }
  }

  Device& device_;
  CudaQueue queue_;
  DeviceArray<std::byte> piece_;
};

class CudaLinear final : public InternalLinear, public ChainedWeights {
 public:
  CudaLinear(Device& device, const CudaQueue& queue, Matmul& matmul,
             std::span<const StoredTensor> parts, StackedShape shape, const LinearUse& use)
      : queue_(queue),
        weights_(device, device.ActivationType(), shape.outputs, shape.inputs),
        product_(matmul, weights_.View(), use) {
    const Matrix& weights = weights_.View();
    own = {static_cast<const std::byte*>(weights.data),
           DeviceMatrix::Bytes(weights.type, weights.rows, weights.columns)};
    // Only now, since making the product overwrites the weights.
    WeightImporter(device, queue).Import(parts, weights);
  }

  void Apply(const Matrix& in, const Matrix& out) override { product_.Multiply(in, out, next); }

  void LookUp(const TokenId* ids, const Matrix& out) override {
    const Matrix& weights = weights_.View();
    CheckMatrix("an embedding's output", out, weights.type, out.rows, weights.columns);
    LaunchCopyRows(queue_, weights, ids, out);
  }

  void Rescore(const Matrix& in, const Matrix& logits) override {
    const Matrix& weights = weights_.View();
    CheckRescoring(in, logits, weights.type, {weights.rows, weights.columns});
    LaunchRescore(queue_, weights, in, logits);
  }

 private:
  CudaQueue queue_;
  DeviceMatrix weights_;
  BorrowedLinear product_;
};

class CudaExperts final : public Linear {
 public:
  CudaExperts(Device& device, const CudaQueue& queue, std::span<const StoredTensor> parts,
              StackedShape shape, const ExpertRouting& routing)
      : queue_(queue),
        weights_(device, device.ActivationType(), shape.outputs, shape.inputs),
        routing_(routing) {
    WeightImporter(device, queue).Import(parts, weights_.View());
  }

  void Apply(const Matrix& in, const Matrix& out) override {
    const Matrix& weights = weights_.View();
    CheckExpertProduct(routing_, in, out, weights.type, {weights.rows, weights.columns});
    LaunchDenseExperts(queue_, weights, routing_, in, out);
  }

 private:
  CudaQueue queue_;
  DeviceMatrix weights_;
  ExpertRouting routing_;
};

}  // namespace

std::unique_ptr<DenseLinear> MakeCudaLinear(Device& device, const CudaQueue& queue, Matmul& matmul,
                                            std::span<const StoredTensor> parts,
                                            const LinearUse& use) {
  return std::make_unique<CudaLinear>(device, queue, matmul, parts, CheckStack(parts), use);
}

std::unique_ptr<Linear> MakeCudaExperts(Device& device, const CudaQueue& queue,
                                        std::span<const StoredTensor> parts,
                                        const ExpertRouting& routing) {
  return std::make_unique<CudaExperts>(device, queue, parts, CheckStack(parts), routing);
}

std::unique_ptr<Linear> BorrowCudaMatrix(Matmul& matmul, const Matrix& weights,
                                         const LinearUse& use) {
  return std::make_unique<BorrowedLinear>(matmul, weights, use);
}

}  // namespace outrider
