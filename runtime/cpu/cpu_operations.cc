#include "runtime/cpu/cpu_operations.h"

#include <cmath>
#include <cstring>

#include "runtime/argument_checks.h"
#include "runtime/cpu/cpu_attention.h"
#include "runtime/cpu/cpu_delta_rule.h"
#include "runtime/cpu/cpu_experts.h"
#include "runtime/cpu/cpu_sampler.h"
#include "runtime/cpu/non_finite.h"
#include "runtime/cpu/packed_linear.h"
#include "runtime/cpu/row_kernels.h"
#include "runtime/element_math.h"
#include "runtime/float_formats.h"

namespace outrider::cpu {
namespace {

// Slower than a matrix that was packed, with the same arithmetic.
class BorrowedLinear final : public Linear {
 public:
  BorrowedLinear(Workers& workers, const Matrix& weights) : workers_(workers), weights_(weights) {}

  void Apply(const Matrix& in, const Matrix& out) override {
    CheckMatrix("a product's input", in, DType::kFloat32, in.rows, weights_.columns);
    CheckMatrix("a product's output", out, DType::kFloat32, in.rows, weights_.rows);
    workers_.ForEach({out.columns, int64_t{in.rows} * in.columns * out.columns}, [&](int output) {
      const float* weights = weights_.Row<float>(output);
      for (int row = 0; row < in.rows; ++row) {
        float sum = 0;
        for (int i = 0; i < in.columns; ++i) sum = std::fma(in.Row<float>(row)[i], weights[i], sum);
        out.Row<float>(row)[output] = sum;
      }
    });
  }

 private:
  Workers& workers_;
  Matrix weights_;
};

class CpuOperations final : public InternalOperations {
 public:
  CpuOperations(Device& device, Workers& workers) : device_(device), workers_(workers) {}

  DeviceArray<float> LoadVector(std::span<const StoredTensor> parts) override {
    return UploadAsFloats(device_, parts);
  }

  std::unique_ptr<DenseLinear> LoadMatrix(std::span<const StoredTensor> parts,
                                          const LinearUse& /*use*/) override {
    return MakePackedLinear(device_, workers_, parts);
  }

  std::unique_ptr<Linear> BorrowMatrix(const Matrix& weights, const LinearUse& /*use*/) override {
    CheckMatrix("a borrowed matrix", weights, DType::kFloat32, weights.rows, weights.columns);
    return std::make_unique<BorrowedLinear>(workers_, weights);
  }

  std::unique_ptr<InternalAttention> PlaceAttention(const AttentionShape& shape,
                                                    const PassLimits& limits, int page_count,
                                                    const KvPlacement* placement) override {
    return MakeCpuAttention(device_, workers_, shape, limits, page_count, placement);
  }

  std::unique_ptr<Sampler> MakeSampler(int max_rows, int vocabulary) override {
    return MakeCpuSampler(workers_, max_rows, vocabulary);
  }

  void RmsNorm(const RmsNormArgs& args) override {
    CheckRmsNorm(args, DType::kFloat32);
    const int columns = args.in.columns;
    const bool adds = args.addend.data != nullptr;
    ForEachRow(args.in, [&](int row) {
      auto* in = args.in.Row<float>(row);
      if (args.sum.parts.data != nullptr) SumRowOfExperts(args.sum, row, args.in);
      if (adds) AddTo(in, args.addend.Row<float>(row), columns);
      Normalize(in, args.weight, args.epsilon, args.out.Row<float>(row), columns);
    });
  }

  void GatedSilu(const Matrix& gate_up, const Matrix& out) override {
    Gate(GateBySilu, gate_up, out);
  }

  void GatedGelu(const Matrix& gate_up, const Matrix& out) override {
    Gate(GateByGelu, gate_up, out);
  }

  void ScaleAdd(const Matrix& in, float factor, const Matrix& addend, const Matrix& out) override {
    CheckScaleAdd(in, addend, out, DType::kFloat32);
    ForEachRow(out, [&](int row) {
      ScaleAndAdd(in.Row<float>(row), factor,
                  addend.data != nullptr ? addend.Row<float>(row) : nullptr, out.Row<float>(row),
                  out.columns);
    });
  }

  void AddBias(const Matrix& matrix, const float* bias) override {
    CheckMatrix("a biased matrix", matrix, DType::kFloat32, matrix.rows, matrix.columns);
    ForEachRow(matrix, [&](int row) { AddTo(matrix.Row<float>(row), bias, matrix.columns); });
  }

  void CopyRows(const Matrix& in, const int32_t* rows, const Matrix& out) override {
    CheckCopyRows(in, rows, out, DType::kFloat32);
    ForEachRow(out, [&](int row) {
      std::memmove(out.Row<float>(row), in.Row<float>(rows != nullptr ? rows[row] : row),
                   out.columns * sizeof(float));
    });
  }

  void ForRanges(int64_t count, int64_t cost,
                 const std::function<void(int64_t, int64_t)>& body) override {
    workers_.ForRanges({count, cost}, body);
  }

  void ZeroNonFinite(const Matrix& matrix, uint8_t* found) override {
    const auto zero = matrix.type == DType::kFloat32 ? cpu::ZeroNonFinite<uint32_t>
                                                     : cpu::ZeroNonFinite<uint16_t>;
    ForEachRow(matrix, [&](int row) {
      if (zero(matrix.Rows(row, 1).data, matrix.columns, matrix.type)) found[row] = 1;
    });
  }

  void Squash(nn::Curve curve, const Matrix& in, const Matrix& factor, const Matrix& out) override {
    CheckSquash(in, factor, out, DType::kFloat32);
    Fill(out, SquashedElements<float>{curve, in, factor});
  }

  void Convolve(const ConvolutionArgs& args) override {
    CheckConvolution(args, DType::kFloat32);
    Fill(args.out, ConvolvedElements<float>{args});
  }

  void DeltaRule(const DeltaRuleArgs& args) override { RunDeltaRule(workers_, args); }

  void ReplayDeltaRule(const DeltaScanArgs& args, int layers) override {
    RunDeltaReplay(workers_, args, layers);
  }

  std::unique_ptr<Linear> LoadExperts(std::span<const StoredTensor> parts,
                                      const ExpertRouting& routing) override {
    return MakePackedExperts(device_, workers_, parts, routing);
  }

  void Route(const RouterArgs& args) override { RunRouter(workers_, args); }

  void SumExperts(const ExpertSum& sum, const Matrix& out) override {
    CheckExpertSum(sum, out, DType::kFloat32);
    ForEachRow(out, [&](int row) { SumRowOfExperts(sum, row, out); });
  }

  void AddExpertBias(const Matrix& pairs, const ExpertBias& bias) override {
    CheckMatrix("a biased matrix", pairs, DType::kFloat32, pairs.rows, pairs.columns);
    ForEachRow(pairs, [&](int pair) {
      if (const float* own = bias.Of(pair, pairs.columns))
        AddTo(pairs.Row<float>(pair), own, pairs.columns);
    });
  }

  void ClampedSwiglu(const Matrix& gate_up, const ExpertBias& bias, const Matrix& out) override {
    CheckGate(gate_up, out, DType::kFloat32);
    Fill(out, [&](int pair, int column) {
      const float* own = bias.Of(pair, gate_up.columns);
      const auto at = [&](int i) {
        return gate_up.Row<float>(pair)[i] + (own != nullptr ? own[i] : 0);
      };
      return ClampedSwigluOf(at(2 * column), at(2 * column + 1));
    });
  }

  void CapLogits(const Matrix& logits, float cap) override {
    CheckMatrix("the matrix of logits", logits, DType::kFloat32, logits.rows, logits.columns);
    Fill(logits, CappedLogits{logits, cap});
  }

  void ClearPages(std::byte* pool, size_t page_bytes, const PageId* pages, int count) override {
    for (const PageId page : std::span(pages, count))
      std::memset(pool + page * page_bytes, 0, page_bytes);
  }

 private:
  template <typename Elements>
  void Fill(const Matrix& out, const Elements& element) const {
    ForEachRow(out, [&](int row) {
      for (int i = 0; i < out.columns; ++i) out.Row<float>(row)[i] = element(row, i);
    });
  }

  void Gate(decltype(&GateBySilu) gate_row, const Matrix& gate_up, const Matrix& out) const {
    CheckGate(gate_up, out, DType::kFloat32);
    ForEachRow(gate_up, [&](int row) {
      const float* gate = gate_up.Row<float>(row);
      gate_row(gate, gate + out.columns, out.Row<float>(row), out.columns);
    });
  }

  template <typename Body>
  void ForEachRow(const Matrix& matrix, const Body& body) const {
    workers_.ForEach({matrix.rows, int64_t{matrix.rows} * matrix.columns}, body);
  }

  Device& device_;
  Workers& workers_;
};

}  // namespace

std::unique_ptr<Operations> MakeCpuOperations(Device& device, Workers& workers) {
  return std::make_unique<CpuOperations>(device, workers);
}

}  // namespace outrider::cpu
