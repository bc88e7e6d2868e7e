#include <spdlog/spdlog.h>

#include <map>
#include <utility>
#include <vector>

#include "backend.h"
#include "cuda_kernels.h"
#include "kernel_parts/chained_weights.h"
#include "kernel_parts/gemm_choice.h"
#include "outrider/cuda_check.h"
#include "outrider/operations.h"

namespace outrider::quant {
namespace {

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

class CudaLinear : public QuantizedLinear, public ChainedWeights {
 public:
  CudaLinear(Shared& shared, const MatrixFormat& format, const ExpertRouting& routing)
      : QuantizedLinear(format, routing, shared.device.ActivationType(), shared.use),
        shared_(shared),
        // As planned, which is for any card.
        memory_(shared.device, CudaLayout{format}.Bytes()),
        weights_{{format}, memory_.Data()} {
    static_assert(kLeastScaleRun == kStripOutputs);
    CudaLayout& layout = weights_.layout;
    layout.has_short_spans =
        MultipliesInFp8(shared.queue, format) && layout.HasGroups() && format.runs_share_scales;
    if (!HasExperts()) own = {memory_.Data(), layout.Bytes()};
  }

  void Store(const Source& source, int matrix, int first_output) final {
    LaunchPack(shared_.queue, source, shared_.device.ActivationType(), weights_,
               matrix * weights_.layout.MatrixStrips() * kStripOutputs + first_output);
  }

 protected:
  GemmPlan Plan(const GemmShape& shape, int rows) const {
    const int multiprocessors = shared_.gpu.multiprocessors;
    return HasExperts() ? ChooseExpertGemmPlan(shape, Routing(), rows, multiprocessors)
                        : ChooseGemmPlan(shape, rows, multiprocessors, next);
  }

  Shared& shared_;
  DeviceArray<std::byte> memory_;
  CudaWeights weights_;
};

// On Hopper, with the input in FP8.
class Fp8Linear final : public CudaLinear {
 public:
  using CudaLinear::CudaLinear;

  bool ApplyAfterNorm(const RmsNormArgs& norm, const Matrix& out) override {
    if (Format().inputs > (norm.sum.parts.data != nullptr ? kWidestSummingNorm : kWidestNorm))
      return false;
    CheckShapes(norm.in, out);
    MultiplyQuantized(norm.in.rows, out, norm);
    return true;
  }

  bool ApplyAfterGate(nn::Activation activation, const Matrix& gate_up,
                      const Matrix& out) override {
    if (Format().inputs > kWidestQuantizedGate) return false;
    CheckShapes(gate_up.Columns(0, gate_up.columns / 2), out);
    MultiplyQuantized(gate_up.rows, out, activation, gate_up);
    return true;
  }

 private:
  void Multiply(const Matrix& in, const Matrix& out) override {
    MultiplyQuantized(in.rows, out, in);
  }

  template <typename... From>
  void MultiplyQuantized(int rows, const Matrix& out, const From&... from) const {
    if (out.rows == 0) return;
    const Fp8Input in(shared_.scratch.Data(), rows, Format().inputs);
    LaunchQuantize(shared_.queue, from..., in);
    LaunchFp8Gemm(shared_.queue, Plan(Fp8GemmShape(weights_.layout), out.rows), weights_, Routing(),
                  in, out);
  }
};

// On Hopper, with 16-bit input.
class DecodingLinear final : public CudaLinear {
 public:
  using CudaLinear::CudaLinear;

 private:
  void Multiply(const Matrix& in, const Matrix& out) override {
    LaunchDecodingGemm(shared_.queue, Plan(DecodingGemmShape(weights_.layout), out.rows), weights_,
                       Routing(), in, out);
  }
};

// On any card.
class PortableLinear final : public CudaLinear {
 public:
  using CudaLinear::CudaLinear;

  void Finish() override {
    if (shared_.use.max_rows < kExpandFromRows || HasExperts()) return;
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
    if (HasExperts()) return LaunchExpertProduct(shared_.queue, weights_, Routing(), in, out);
    if (in.rows < kExpandFromRows || slices_.empty()) return MultiplyFused(in, out);
    MultiplyExpanded(in, out);
  }

  void MultiplyFused(const Matrix& in, const Matrix& out) const {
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
    if (result_of(&PortableLinear::MultiplyFused) == result_of(&PortableLinear::MultiplyExpanded))
      return true;
    spdlog::warn(
        "Prefill takes a slower path for {} x {} matrices, since cuBLASLt rounds them otherwise",
        Format().outputs, Format().inputs);
    return false;
  }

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

  std::unique_ptr<QuantizedLinear> MakeLinear(const MatrixFormat& format,
                                              const ExpertRouting& routing) override {
    if (MultipliesInFp8(shared_.queue, format))
      return std::make_unique<Fp8Linear>(shared_, format, routing);
    // The copy engine fetches whole panels of a plain matrix's input.
    if (shared_.queue.is_hopper && (format.inputs % 64 == 0 || routing.experts > 0))
      return std::make_unique<DecodingLinear>(shared_, format, routing);
    return std::make_unique<PortableLinear>(shared_, format, routing);
  }

  void Fit(const Source& source) override { LaunchFit(shared_.queue, source); }

  void Reorder(const Reordering& reordering) override { LaunchReorder(shared_.queue, reordering); }

 private:
  Shared shared_;
};

}  // namespace

std::unique_ptr<Backend> MakeCudaBackend(const QuantizerContext& context) {
  return std::make_unique<CudaBackend>(context);
}

}  // namespace outrider::quant
