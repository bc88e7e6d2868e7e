#include "runtime/cuda/matmul.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <vector>

#include "kernel_parts/gemm_choice.h"
#include "outrider/cuda_check.h"
#include "runtime/cuda/cuda_sizes.h"
#include "runtime/cuda/kernels/dense_gemm.h"
#include "runtime/cuda/kernels/weights.h"

namespace outrider {
namespace {

// The bucket whose first algorithm defines the arithmetic, whatever the limits of a server.
constexpr int kReferenceRows = 128;

void CheckCublas(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw DeviceError(
        fmt::format("cuBLASLt failed in {}: {}", what, cublasLtGetStatusString(status)));
  }
}

cudaDataType_t CublasType(DType type) {
  if (type == DType::kFloat32) return CUDA_R_32F;
  return type == DType::kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
}

// A row-major matrix is its own transpose to cuBLAS, which is column-major.
cublasLtMatrixLayoutOpaque_t LayoutOf(const Matrix& matrix) {
  cublasLtMatrixLayoutOpaque_t layout;
  CheckCublas(cublasLtMatrixLayoutInit(&layout, CublasType(matrix.type), matrix.columns,
                                       matrix.rows, matrix.stride),
              "describing a matrix");
  return layout;
}

}  // namespace

// One product's operands, as cuBLASLt wants them described.
class Matmul::Product {
 public:
  Product(const Matmul& owner, const Matrix& weights, const Matrix& in, const Matrix& out)
      : owner_(owner),
        weights_(weights),
        in_(in),
        out_(out),
        weights_layout_(LayoutOf(weights)),
        in_layout_(LayoutOf(in)),
        out_layout_(LayoutOf(out)) {
    CheckCublas(cublasLtMatmulDescInit(&operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F),
                "describing a product");
    const cublasOperation_t transpose = CUBLAS_OP_T;
    CheckCublas(cublasLtMatmulDescSetAttribute(&operation_, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                               sizeof(transpose)),
                "describing a product");
  }

  // Fastest first, as far as is known.
  std::vector<Algorithm> Candidates() {
    cublasLtMatmulPreferenceOpaque_t preference;
    CheckCublas(cublasLtMatmulPreferenceInit(&preference), "choosing an algorithm");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      CheckCublas(
          cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)),
          "choosing an algorithm");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{0});
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t{16});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t{16});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t{16});

    std::array<cublasLtMatmulHeuristicResult_t, 8> results = {};
    int count = 0;
    CheckCublas(cublasLtMatmulAlgoGetHeuristic(owner_.handle_.get(), &operation_, &weights_layout_,
                                               &in_layout_, &out_layout_, &out_layout_, &preference,
                                               results.size(), results.data(), &count),
                "choosing an algorithm");
    std::vector<Algorithm> candidates;
    if (!owner_.only_cublas_ && DenseGemmTakes(owner_.queue_, weights_, in_.rows))
      candidates.emplace_back();
    for (const auto& result : std::span(results).first(count)) {
      if (result.state == CUBLAS_STATUS_SUCCESS) candidates.emplace_back(result.algo);
    }
    return candidates;
  }

  void Run(const Algorithm& algorithm, std::span<const std::byte> next_weights = {}) {
    if (!algorithm) {
      const GemmPlan plan = ChooseGemmPlan(DenseGemmShape(weights_.rows, weights_.columns),
                                           in_.rows, owner_.queue_.multiprocessors, next_weights);
      LaunchDenseGemm(owner_.queue_, plan, weights_, in_, out_);
      return;
    }
    const float one = 1;
    const float zero = 0;
    CheckCublas(
        cublasLtMatmul(owner_.handle_.get(), &operation_, &one, weights_.data, &weights_layout_,
                       in_.data, &in_layout_, &zero, out_.data, &out_layout_, out_.data,
                       &out_layout_, &*algorithm, nullptr, 0, owner_.queue_.stream),
        "a matrix product");
  }

  // Whether every row of the result has the bits of `expected`. `flag` is scratch.
  bool Reproduces(const Algorithm& algorithm, const void* expected, DeviceArray<int32_t>& flag) {
    int32_t differs = 0;
    flag.Upload({&differs, 1});
    owner_.device_.Clear(out_.data, DeviceMatrix::Bytes(out_.type, out_.rows, out_.columns));
    Run(algorithm);
    LaunchCompareRows(owner_.queue_, out_, expected, flag.Data());
    flag.Download({&differs, 1});
    owner_.device_.Wait();
    return differs == 0;
  }

 private:
  const Matmul& owner_;
  Matrix weights_;
  Matrix in_;
  Matrix out_;
  cublasLtMatmulDescOpaque_t operation_ = {};
  cublasLtMatrixLayoutOpaque_t weights_layout_;
  cublasLtMatrixLayoutOpaque_t in_layout_;
  cublasLtMatrixLayoutOpaque_t out_layout_;
};

void Matmul::Destroy::operator()(cublasLtHandle_t handle) const noexcept {
  const cublasStatus_t status = cublasLtDestroy(handle);
  if (status != CUBLAS_STATUS_SUCCESS) {
    spdlog::warn("cuBLASLt failed in closing: {}", cublasLtGetStatusString(status));
  }
}

Matmul::Matmul(Device& device, const CudaQueue& queue, bool only_cublas)
    : device_(device), queue_(queue), only_cublas_(only_cublas) {
  cublasLtHandle_t handle = nullptr;
  CheckCublas(cublasLtCreate(&handle), "starting");
  handle_.reset(handle);
}

const Matmul::Algorithms& Matmul::Prepare(const Matrix& weights, const LinearUse& use) {
  Algorithms& algorithms = shapes_[{weights.rows, weights.columns, use.float_output}];
  const int most_rows = CudaRowBucket(use.max_rows);
  if (algorithms.contains(most_rows)) return algorithms;

  const int probe_rows = std::max(most_rows, kReferenceRows);
  const DType out_type = use.float_output ? DType::kFloat32 : weights.type;
  const DeviceMatrix in(device_, weights.type, probe_rows, weights.columns);
  const DeviceMatrix out(device_, out_type, probe_rows, weights.rows);
  const DeviceMatrix expected(device_, out_type, kReferenceRows, weights.rows);
  DeviceArray<int32_t> flag(device_, 1);
  const auto no_algorithm = [&](int rows) {
    return Error(
        fmt::format("cuBLASLt has no algorithm for a {} x {} matrix that gives {} rows the "
                    "same results as {}",
                    weights.rows, weights.columns, rows, kReferenceRows));
  };

  LaunchFillCancelling(queue_, weights, in.View());
  Product reference(*this, weights, in.FirstRows(kReferenceRows), expected.View());
  const std::vector<Algorithm> defining = reference.Candidates();
  if (defining.empty()) throw no_algorithm(kReferenceRows);
  reference.Run(defining.front());

  for (int rows = CudaRowBucket(1); rows <= most_rows; rows = CudaRowBucket(rows + 1)) {
    if (algorithms.contains(rows)) continue;
    Product product(*this, weights, in.FirstRows(rows), out.FirstRows(rows));
    std::vector<Algorithm> candidates = product.Candidates();
    candidates.push_back(defining.front());
    const auto chosen = std::ranges::find_if(candidates, [&](const Algorithm& algorithm) {
      return product.Reproduces(algorithm, expected.View().data, flag);
    });
    if (chosen == candidates.end()) throw no_algorithm(rows);
    if (chosen != candidates.begin()) {
      spdlog::debug(
          "A {} x {} matrix takes algorithm {} at {} rows, since the first rounds otherwise",
          weights.rows, weights.columns, chosen - candidates.begin(), rows);
    }
    algorithms.emplace(rows, *chosen);
  }
  return algorithms;
}

void Matmul::Run(const Algorithms& algorithms, const Matrix& weights, const Matrix& in,
                 const Matrix& out, std::span<const std::byte> next_weights) const {
  if (in.rows == 0) return;
  Product(*this, weights, in, out).Run(algorithms.at(CudaRowBucket(in.rows)), next_weights);
}

}  // namespace outrider
