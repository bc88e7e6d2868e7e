#include "runtime/cuda/cuda_operations.h"

#include <fmt/core.h>

#include "runtime/argument_checks.h"
#include "runtime/cuda/cuda_attention.h"
#include "runtime/cuda/cuda_linear.h"
#include "runtime/cuda/cuda_sampler.h"
#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/delta_rule.h"
#include "runtime/cuda/kernels/router.h"
#include "runtime/cuda/kernels/rowwise.h"
#include "runtime/cuda/matmul.h"
#include "runtime/float_formats.h"

namespace outrider {
namespace {

class CudaOperations final : public InternalOperations {
 public:
  CudaOperations(Device& device, const CudaQueue& queue, bool only_cublas)
      : device_(device),
        queue_(queue),
        type_(device.ActivationType()),
        matmul_(device, queue, only_cublas) {}

  DeviceArray<float> LoadVector(std::span<const StoredTensor> parts) override {
    return UploadAsFloats(device_, parts);
  }

  std::unique_ptr<DenseLinear> LoadMatrix(std::span<const StoredTensor> parts,
                                          const LinearUse& use) override {
    return MakeCudaLinear(device_, queue_, matmul_, parts, use);
  }

  std::unique_ptr<Linear> BorrowMatrix(const Matrix& weights, const LinearUse& use) override {
    CheckMatrix("a borrowed matrix", weights, type_, weights.rows, weights.columns);
    return BorrowCudaMatrix(matmul_, weights, use);
  }

  std::unique_ptr<InternalAttention> PlaceAttention(const AttentionShape& shape,
                                                    const PassLimits& limits, int page_count,
                                                    const KvPlacement* placement) override {
    return MakeCudaAttention(device_, queue_, shape, limits, page_count, placement);
  }

  std::unique_ptr<Sampler> MakeSampler(int max_rows, int vocabulary) override {
    return MakeCudaSampler(device_, queue_, max_rows, vocabulary);
  }

  void RmsNorm(const RmsNormArgs& args) override {
    CheckRmsNorm(args, type_);
    if (args.in.columns > kWidestNorm) {
      throw Error(fmt::format("the GPU runs a hidden_size of at most {}, not {}", kWidestNorm,
                              args.in.columns));
    }
    if (args.sum.parts.data == nullptr || args.in.columns <= kWidestSummingNorm)
      return LaunchRmsNorm(queue_, args);
    LaunchSumExperts(queue_, args.sum, args.in);
    LaunchRmsNorm(queue_, {args.in, args.addend, args.weight, args.epsilon, args.out});
  }

  void GatedSilu(const Matrix& gate_up, const Matrix& out) override {
    CheckGate(gate_up, out, type_);
    LaunchGate(queue_, nn::Activation::kSilu, gate_up, out);
  }

  void GatedGelu(const Matrix& gate_up, const Matrix& out) override {
    CheckGate(gate_up, out, type_);
    LaunchGate(queue_, nn::Activation::kGeluTanh, gate_up, out);
  }

  void ScaleAdd(const Matrix& in, float factor, const Matrix& addend, const Matrix& out) override {
    CheckScaleAdd(in, addend, out, type_);
    LaunchScaleAdd(queue_, in, factor, addend, out);
  }

  void AddBias(const Matrix& matrix, const float* bias) override {
    CheckMatrix("a biased matrix", matrix, type_, matrix.rows, matrix.columns);
    LaunchAddBias(queue_, matrix, {bias});
  }

  void CopyRows(const Matrix& in, const int32_t* rows, const Matrix& out) override {
    CheckCopyRows(in, rows, out, type_);
    LaunchCopyRows(queue_, in, rows, out);
  }

  void ZeroNonFinite(const Matrix& matrix, uint8_t* found) override {
    LaunchZeroNonFinite(queue_, matrix, found);
  }

  void Squash(nn::Curve curve, const Matrix& in, const Matrix& factor, const Matrix& out) override {
    CheckSquash(in, factor, out, type_);
    LaunchSquash(queue_, curve, in, factor, out);
  }

  void Convolve(const ConvolutionArgs& args) override {
    CheckConvolution(args, type_);
    LaunchConvolve(queue_, args);
  }

  void DeltaRule(const DeltaRuleArgs& args) override {
    LaunchDeltaRecords(queue_, args);
    LaunchDeltaScan(queue_, args.scan, args.out, 1);
    LaunchDeltaGate(queue_, args);
  }

  void ReplayDeltaRule(const DeltaScanArgs& args, int layers) override {
    LaunchDeltaScan(queue_, args, {}, layers);
    LaunchDeltaTails(queue_, args, layers);
  }

  std::unique_ptr<Linear> LoadExperts(std::span<const StoredTensor> parts,
                                      const ExpertRouting& routing) override {
    return MakeCudaExperts(device_, queue_, parts, routing);
  }

  void Route(const RouterArgs& args) override { LaunchRouter(queue_, args); }

  void SumExperts(const ExpertSum& sum, const Matrix& out) override {
    CheckExpertSum(sum, out, type_);
    LaunchSumExperts(queue_, sum, out);
  }

  void AddExpertBias(const Matrix& pairs, const ExpertBias& bias) override {
    CheckMatrix("a biased matrix", pairs, type_, pairs.rows, pairs.columns);
    LaunchAddBias(queue_, pairs, bias);
  }

  void ClampedSwiglu(const Matrix& gate_up, const ExpertBias& bias, const Matrix& out) override {
    CheckGate(gate_up, out, type_);
    LaunchClampedSwiglu(queue_, gate_up, bias, out);
  }

  void CapLogits(const Matrix& logits, float cap) override {
    CheckMatrix("the matrix of logits", logits, DType::kFloat32, logits.rows, logits.columns);
    LaunchCapLogits(queue_, logits, cap);
  }

  void ClearPages(std::byte* pool, size_t page_bytes, const PageId* pages, int count) override {
    LaunchClearPages(queue_, pool, page_bytes, pages, count);
  }

 private:
  Device& device_;
  CudaQueue queue_;
  DType type_;
  Matmul matmul_;
};

}  // namespace

std::unique_ptr<Operations> MakeCudaOperations(Device& device, const CudaQueue& queue,
                                               bool only_cublas) {
  return std::make_unique<CudaOperations>(device, queue, only_cublas);
}

}  // namespace outrider
