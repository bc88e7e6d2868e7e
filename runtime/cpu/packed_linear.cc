#include "runtime/cpu/packed_linear.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <functional>
#include <ranges>

#include "runtime/argument_checks.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/host_memory.h"
#include "runtime/cpu/non_finite.h"
#include "runtime/cpu/product_kernel.h"
#include "runtime/float_formats.h"
#include "runtime/sampling_math.h"

namespace outrider::cpu {
namespace {

// Inputs packed at a time, so that they are transposed in the first-level cache.
constexpr size_t kPackedInputs = 256;
// Few, since reading one output reads its whole panel.
constexpr size_t kRescoredLogits = 16;

DType CommonType(std::span<const StoredTensor> parts) {
  const auto differs = [&](const StoredTensor& part) { return part.type != parts[0].type; };
  return std::ranges::any_of(parts, differs) ? DType::kFloat32 : parts[0].type;
}

// The bits of `count` elements of the stack's row `row`, from `first` on, as `type`.
template <typename Bits>
void ReadRow(std::span<const StoredTensor> parts, int64_t row, size_t first, size_t count,
             DType type, Bits* to) {
  const StoredTensor* part = parts.data();
  for (; row >= part->shape[0]; ++part) row -= part->shape[0];
  first += row * part->shape[1];
  if (!part->dummy && part->type == type) {
    std::memcpy(to, part->bytes.data() + first * sizeof(Bits), count * sizeof(Bits));
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    const float value = FloatAt(*part, first + i);
    if constexpr (sizeof(Bits) == sizeof(float)) {
      to[i] = std::bit_cast<Bits>(value);
    } else {
      to[i] = type == DType::kBFloat16 ? ToBFloat16(value) : ToFloat16(value);
    }
  }
}

// `count` is a multiple of 8. The compiler turns the loops of fixed length into shuffles.
template <typename Bits>
void Transpose(const Bits (&rows)[kPanelOutputs][kPackedInputs], size_t count,
               Bits* __restrict to) {
  for (size_t first = 0; first < count; first += 8) {
    for (size_t i = 0; i < 8; ++i) {
#pragma GCC unroll 32
      for (size_t slot = 0; slot < kPanelOutputs; ++slot) {
        to[(first + i) * kPanelOutputs + slot] = rows[slot][first + i];
      }
    }
  }
}

// Returns whether all is finite, which is cheap to see while it is in the cache.
template <typename Bits>
bool PackPanel(std::span<const StoredTensor> parts, const PackedWeights& layout, size_t panel,
               std::byte* memory) {
  const size_t first = panel * kPanelOutputs;
  const size_t start = first * layout.inputs;
  Bits rows[kPanelOutputs][kPackedInputs] = {};
  bool finite = true;
  for (size_t input = 0; input < layout.inputs; input += kPackedInputs) {
    const size_t count = std::min(kPackedInputs, layout.inputs - input);
    for (size_t output = first; output < std::min(first + kPanelOutputs, layout.outputs);
         ++output) {
      ReadRow(parts, output, input, count, layout.type, rows[layout.Start(output) - start]);
    }
    Transpose(rows, count, reinterpret_cast<Bits*>(memory) + start + input * kPanelOutputs);
    finite &= !HasNonFinite<Bits>(rows, kPanelOutputs * kPackedInputs, layout.type);
  }
  return finite;
}

// Calls visit(input, weight) for each weight of an output.
template <typename Visit>
void ForEachWeight(const PackedWeights& weights, size_t output, const Visit& visit) {
  const auto unpack = [&]<typename Weight>(Weight, auto widen) {
    const Weight* from = reinterpret_cast<const Weight*>(weights.data) + weights.Start(output);
    for (size_t i = 0; i < weights.inputs; ++i) visit(i, widen(from[i * kPanelOutputs]));
  };
  if (weights.type == DType::kBFloat16) {
    unpack(uint16_t{}, [](uint16_t bits) { return FromBFloat16(bits); });
  } else if (weights.type == DType::kFloat16) {
    unpack(uint16_t{}, [](uint16_t bits) { return FromFloat16(bits); });
  } else {
    unpack(float{}, std::identity());
  }
}

class PackedLinear final : public InternalLinear {
 public:
  PackedLinear(Device& device, Workers& workers, std::span<const StoredTensor> parts)
      : workers_(workers), shape_(CheckStack(parts)) {
    weights_ = {nullptr, CommonType(parts), static_cast<size_t>(shape_.outputs),
                static_cast<size_t>(shape_.inputs)};
    memory_ = DeviceArray<std::byte>(device,
                                     CpuMatrixBytes(shape_.outputs, shape_.inputs, weights_.type));
    weights_.data = memory_.Data();
    PreferHugePages(memory_.Data(), memory_.Size());
    const auto pack = weights_.type == DType::kFloat32 ? PackPanel<uint32_t> : PackPanel<uint16_t>;
    std::atomic<bool> finite = true;
    workers_.ForEach({Panels(), Elements()}, [&](int64_t panel) {
      if (!pack(parts, weights_, panel, memory_.Data())) finite = false;
    });
    if (finite) return;
    for (const StoredTensor& part : parts) RequireFinite(part, DType::kFloat32);
  }

  void Apply(const Matrix& in, const Matrix& out) override {
    CheckMatrix("a product's input", in, DType::kFloat32, in.rows, shape_.inputs);
    CheckMatrix("a product's output", out, DType::kFloat32, in.rows, shape_.outputs);
    const int64_t blocks = CeilDiv(in.rows, kBlockRows);
    const int64_t panels = Panels();
    // A few rows wait on memory, which serves long streams best.
    const Loop loop{blocks * panels, Elements() * in.rows, in.rows <= 8 ? 1 : 8};
    workers_.ForRanges(loop, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t block = begin / panels;
        const int64_t panel = begin % panels;
        const int64_t count = std::min(end - begin, panels - panel);
        const int first_row = static_cast<int>(block * in.rows / blocks);
        const int rows = static_cast<int>((block + 1) * in.rows / blocks) - first_row;
        MultiplyPanels(weights_, panel, panel + count, in.Rows(first_row, rows),
                       out.Rows(first_row, rows));
        begin += count;
      }
    });
  }

  void LookUp(const TokenId* ids, const Matrix& out) override {
    CheckMatrix("an embedding's output", out, DType::kFloat32, out.rows, shape_.inputs);
    workers_.ForEach({out.rows, int64_t{out.rows} * out.columns},
                     [&](int64_t row) { CopyOutput(ids[row], out.Row<float>(row)); });
  }

  void Rescore(const Matrix& in, const Matrix& logits) override {
    CheckRescoring(in, logits, DType::kFloat32, shape_);
    const int64_t cost = logits.columns + int64_t{kRescoredLogits * kPanelOutputs} * in.columns;
    workers_.ForEach({in.rows, in.rows * cost}, [&](int64_t row) {
      RescoreRow(in.Row<float>(row), std::span(logits.Row<float>(row), logits.columns));
    });
  }

 private:
  int64_t Panels() const { return static_cast<int64_t>(weights_.Panels()); }
  int64_t Elements() const { return int64_t{shape_.outputs} * shape_.inputs; }

  void CopyOutput(TokenId output, float* to) const {
    if (output < 0 || output >= shape_.outputs) {
      std::fill_n(to, shape_.inputs, 0.0F);
    } else {
      ForEachWeight(weights_, output, [to](size_t input, float weight) { to[input] = weight; });
    }
  }

  void RescoreRow(const float* in, std::span<float> logits) const {
    std::array<size_t, kRescoredLogits> best;
    const auto logit_of = [logits](size_t output) { return WithoutNan(logits[output]); };
    const auto last = std::ranges::partial_sort_copy(std::views::iota(size_t{0}, logits.size()),
                                                     best, std::greater(), logit_of, logit_of);
    for (const size_t output : std::span(best.begin(), last.out)) {
      float sum = 0;
      ForEachWeight(weights_, output,
                    [&](size_t input, float weight) { sum += in[input] * weight; });
      logits[output] = sum;
    }
  }

  Workers& workers_;
  StackedShape shape_;
  DeviceArray<std::byte> memory_;
  PackedWeights weights_;
};

}  // namespace

std::unique_ptr<DenseLinear> MakePackedLinear(Device& device, Workers& workers,
                                              std::span<const StoredTensor> parts) {
  return std::make_unique<PackedLinear>(device, workers, parts);
}

}  // namespace outrider::cpu

namespace outrider {

size_t CpuMatrixBytes(int outputs, int inputs, DType stored) {
  const size_t padded_outputs = CeilDiv<size_t>(outputs, cpu::kPanelOutputs) * cpu::kPanelOutputs;
  return padded_outputs * inputs * SizeOf(stored) + cpu::kPrefetchSlackBytes;
}

}  // namespace outrider
