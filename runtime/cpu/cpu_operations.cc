#include "runtime/cpu/cpu_operations.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/argument_checks.h"
#include "runtime/cpu/cpu_attention.h"
#include "runtime/cpu/cpu_sampler.h"
#include "runtime/cpu/packed_linear.h"
#include "runtime/cpu/row_kernels.h"
#include "runtime/float_formats.h"

namespace outrider::cpu {
namespace {

void CheckFloats(const char* what, const Matrix& matrix, int rows, int columns) {
  CheckMatrix(what, matrix, DType::kFloat32, rows, columns);
}

class CpuOperations final : public Operations {
 public:
  CpuOperations(Device& device, Workers& workers) : device_(device), workers_(workers) {}

  DeviceArray<float> LoadVector(std::span<const StoredTensor> parts) override {
    const std::vector<float> values = JoinAsFloats(parts);
    DeviceArray<float> vector(device_, values.size());
    vector.Upload(values);
    return vector;
  }

  std::unique_ptr<DenseLinear> LoadMatrix(std::span<const StoredTensor> parts,
                                          const LinearUse& /*use*/) override {
    return MakePackedLinear(device_, workers_, parts);
  }

  std::unique_ptr<PagedAttention> MakeAttention(const AttentionShape& shape,
                                                const PassLimits& limits, int page_count) override {
    return MakeCpuAttention(device_, workers_, shape, limits, page_count);
  }

  std::unique_ptr<Sampler> MakeSampler(int max_rows, int vocabulary) override {
    return MakeCpuSampler(workers_, max_rows, vocabulary);
  }

  void RmsNorm(const RmsNormArgs& args) override {
    const int rows = args.in.rows;
    const int columns = args.in.columns;
    const bool adds = args.addend.data != nullptr;
    CheckFloats("a norm's input", args.in, rows, columns);
    CheckFloats("a norm's output", args.out, rows, columns);
    if (adds) CheckFloats("a norm's addend", args.addend, rows, columns);
    ForEachRow(args.in, [&](int row) {
      auto* in = args.in.Row<float>(row);
      if (adds) AddTo(in, args.addend.Row<float>(row), columns);
      Normalize(in, args.weight, args.epsilon, args.out.Row<float>(row), columns);
    });
  }

  void GatedSilu(const Matrix& gate_up, const Matrix& out) override {
    CheckFloats("a gate's input", gate_up, out.rows, 2 * out.columns);
    CheckFloats("a gate's output", out, out.rows, out.columns);
    ForEachRow(gate_up, [&](int row) {
      const float* gate = gate_up.Row<float>(row);
      GateBySilu(gate, gate + out.columns, out.Row<float>(row), out.columns);
    });
  }

  void AddBias(const Matrix& matrix, const float* bias) override {
    CheckFloats("a biased matrix", matrix, matrix.rows, matrix.columns);
    ForEachRow(matrix, [&](int row) { AddTo(matrix.Row<float>(row), bias, matrix.columns); });
  }

  void CopyRows(const Matrix& in, const int32_t* rows, const Matrix& out) override {
    CheckFloats("a copy's input", in, rows != nullptr ? in.rows : std::max(in.rows, out.rows),
                out.columns);
    CheckFloats("a copy's output", out, out.rows, out.columns);
    ForEachRow(out, [&](int row) {
      std::memmove(out.Row<float>(row), in.Row<float>(rows != nullptr ? rows[row] : row),
                   out.columns * sizeof(float));
    });
  }

 private:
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
