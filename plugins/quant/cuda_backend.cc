#include <spdlog/spdlog.h>

#include <climits>
#include <map>
#include <utility>
#include <vector>

#include "backend.h"
#include "cuda_kernels.h"
#include "outrider/cuda_check.h"
#include "outrider/operations.h"

namespace outrider::quant {
namespace {

// Fewer rows are faster in the kernel whose blocks can have as few as 16 outputs.
constexpr int kWarpgroupsFromRows = 33;

GpuSize MeasureGpu(const CudaQueue& queue) {
  GpuSize gpu = {queue.multiprocessors};
  int ordinal = 0;
  CheckCuda(cudaGetDevice(&ordinal), "finding the GPU");
  CheckCuda(cudaDeviceGetAttribute(&gpu.shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor,
                                   ordinal),
            "reading the GPU's properties");
  return gpu;
}

// What a model's Linears share.
struct Shared {
  Device& device;
  LinearUse use;
  CudaQueue queue;
  GpuSize gpu;
  DeviceArray<std::byte> scratch;
  // By outputs and inputs: whether an expanded matrix gives the bits of the fused product.
  std::map<std::pair<int, int>, bool> expands;
};

class CudaLinear final : public QuantizedLinear {
 public:
  CudaLinear(Shared& shared, const MatrixFormat& format)
      : QuantizedLinear(format, shared.device.ActivationType(), shared.use),
        shared_(shared),
        memory_(shared.device, CudaLayout{format}.Bytes()),
        weights_{{format}, memory_.Data()} {}

  void Store(const Source& source, int first_output) override {
    LaunchPack(shared_.queue, source, shared_.device.ActivationType(), weights_, first_output);
  }

  void Finish() override {
    if (shared_.use.max_rows < ExpandFromRows() || MultipliesInFp8(shared_.queue, Format())) return;
    MakeSlices();
    const auto [verdict, is_new] = shared_.expands.try_emplace({Format().outputs, Format().inputs});
    if (is_new) verdict->second = PathsAgree();
    if (!verdict->second) slices_.clear();
  }

 private:
  struct Slice {
    int first_output;
    Matrix expanded;
    std::unique_ptr<Linear> product;
  };

  void Multiply(const Matrix& in, const Matrix& out) override {
    if (MultipliesInFp8(shared_.queue, Format())) {
      return LaunchFp8Gemm(shared_.queue, Plan(Fp8GemmShape(weights_.layout), in.rows), weights_,
                           in, out, shared_.scratch.Data());
    }
    if (in.rows < ExpandFromRows() || slices_.empty()) return MultiplyFused(in, out);
    MultiplyExpanded(in, out);
  }

  bool HasWarpgroups() const { return shared_.queue.is_hopper && Format().inputs % 64 == 0; }

  // Warpgroups decode INT4 for less than expanding it costs, at any number of rows.
  int ExpandFromRows() const {
    if (!HasWarpgroups()) return kExpandFromRows;
    return Format().coding == Coding::kInt4 ? INT_MAX : 2 * kExpandFromRows;
  }

  GemmPlan Plan(const GemmShape& shape, int rows) const {
    return GemmPlan::Choose(shape, rows, shared_.gpu.multiprocessors);
  }

  void MultiplyFused(const Matrix& in, const Matrix& out) const {
    if (HasWarpgroups() && in.rows >= kWarpgroupsFromRows) {
      return LaunchDecodingGemm(shared_.queue, Plan(DecodingGemmShape(weights_.layout), in.rows),
                                weights_, in, out);
    }
    LaunchProduct(shared_.queue, ChoosePlan(shared_.gpu, weights_.layout, in.rows), weights_, in,
                  out);
  }

  void MultiplyExpanded(const Matrix& in, const Matrix& out) const {
    for (const Slice& slice : slices_) {
      LaunchExpand(shared_.queue, weights_, slice.first_output, slice.expanded);
      slice.product->Apply(in, out.Columns(slice.first_output, slice.expanded.rows));
    }
  }

  void MakeSlices() {
    const int inputs = Format().inputs;
    const int strips = weights_.layout.Strips();
    const auto fitting =
        static_cast<int>(shared_.scratch.Size() / sizeof(uint16_t) / kStripOutputs / inputs);
    const int slice_outputs = CeilDiv(strips, CeilDiv(strips, fitting)) * kStripOutputs;
    for (int first = 0; first < Format().outputs; first += slice_outputs) {
      const Matrix expanded = {shared_.scratch.Data(), shared_.device.ActivationType(),
                               std::min(slice_outputs, Format().outputs - first), inputs, inputs};
      slices_.push_back(
          {first, expanded, shared_.device.Ops().BorrowMatrix(expanded, shared_.use)});
    }
  }

  // They have wherever it was tried, but nothing promises how the device's product sums.
  bool PathsAgree() const {
    Device& device = shared_.device;
    const DeviceMatrix in(device, device.ActivationType(), kExpandFromRows, Format().inputs);
    const DeviceMatrix out(device, shared_.use.float_output ? DType::kFloat32 : in.View().type,
                           kExpandFromRows, Format().outputs);
    LaunchFill(shared_.queue, {.spread = 1}, in.View());
    const auto result_of = [&](auto multiply) {
      std::vector<std::byte> bytes(
          DeviceMatrix::Bytes(out.View().type, kExpandFromRows, Format().outputs));
      device.Clear(out.View().data, bytes.size());
      (this->*multiply)(in.View(), out.View());
      device.Download(bytes.data(), out.View().data, bytes.size());
      device.Wait();
      return bytes;
    };
    if (result_of(&CudaLinear::MultiplyFused) == result_of(&CudaLinear::MultiplyExpanded))
      return true;
    spdlog::warn(
        "Prefill takes a slower path for {} x {} matrices, since cuBLASLt rounds them otherwise",
        Format().outputs, Format().inputs);
    return false;
  }

  Shared& shared_;
  DeviceArray<std::byte> memory_;
  CudaWeights weights_;
  // Empty if it is never expanded.
  std::vector<Slice> slices_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const QuantizerContext& context)
      : shared_{context.device, context.use, KernelQueue(context.device)} {
    shared_.gpu = MeasureGpu(shared_.queue);
    shared_.scratch = DeviceArray<std::byte>(context.device, ScratchBytes(context));
  }

  std::unique_ptr<QuantizedLinear> MakeLinear(const MatrixFormat& format) override {
    return std::make_unique<CudaLinear>(shared_, format);
  }

  void Fit(const Source& source) override { LaunchFit(shared_.queue, source); }

  void Reorder(const Matrix& in, const int32_t* order, const Matrix& out) override {
    LaunchReorder(shared_.queue, in, order, out);
  }

 private:
  Shared shared_;
};

}  // namespace

std::unique_ptr<Backend> MakeCudaBackend(const QuantizerContext& context) {
  return std::make_unique<CudaBackend>(context);
}

}  // namespace outrider::quant
