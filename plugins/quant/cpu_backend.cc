#include <bit>
#include <functional>

#include "backend.h"
#include "cpu_product.h"
#include "fitting.h"
#include "kernel_parts/host_experts.h"
#include "outrider/operations.h"

namespace outrider::quant {
namespace {

template <typename Visit>
void ForEach(Device& device, int64_t count, int64_t cost, const Visit& visit) {
  device.Ops().ForRanges(count, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) visit(i);
  });
}

int64_t Weights(const Source& source) { return int64_t{source.outputs} * source.inputs; }

class CpuLinear final : public QuantizedLinear {
 public:
  CpuLinear(Device& device, const MatrixFormat& format, const ExpertRouting& routing,
            const LinearUse& use)
      : QuantizedLinear(format, routing, DType::kFloat32, use),
        device_(device),
        layout_{format},
        words_(device, layout_.Words()) {}

  void Store(const Source& source, int matrix, int first_output) override {
    ForEach(device_, source.outputs, Weights(source), [&](int output) {
      StoreOutput(source, output, WordsOf(matrix), first_output + output);
    });
  }

 private:
  static constexpr size_t kPanel = CpuLayout::kPanelOutputs;

  uint32_t* WordsOf(int matrix) const {
    return words_.Data() + layout_.CodesAt(matrix * layout_.Panels());
  }

  void StoreOutput(const Source& source, int output, uint32_t* words, int place) const {
    const int panel = place / CpuLayout::kPanelOutputs;
    uint32_t* word = words + layout_.CodesAt(panel) + place % kPanel;
    uint32_t* scales = words + layout_.ScalesAt(panel) + place % kPanel;
    for (int first = 0; first < layout_.inputs; first += layout_.InputsPerWord(), word += kPanel) {
      const GroupScale group = source.ScaleAt(output, first);
      scales[(first >> layout_.span_shift) * kPanel] =
          (std::bit_cast<uint32_t>(group.scale) & ~ZeroPointBits(layout_.coding)) | group.zero;
      for (int i = 0; i < layout_.InputsPerWord(); ++i) {
        *word |= source.CodeAt(output, first + i, group) << (i * BitsOf(layout_.coding));
      }
    }
  }

  void Multiply(const Matrix& in, const Matrix& out) override {
    if (!HasExperts()) return MultiplyBy(0, in, out);
    MultiplyExpertsOnHost(Routing(), in, out, std::bind_front(&CpuLinear::MultiplyBy, this));
  }

  void MultiplyBy(int matrix, const Matrix& in, const Matrix& out) const {
    const int panels = layout_.Panels();
    const int64_t blocks = CeilDiv(in.rows, CpuLayout::kBlockRows);
    ForEach(device_, blocks * panels, int64_t{in.rows} * in.columns * out.columns,
            [&](int64_t item) {
              const int first_row = static_cast<int>(item / panels) * CpuLayout::kBlockRows;
              const int rows = std::min(CpuLayout::kBlockRows, in.rows - first_row);
              MultiplyPanel(layout_, WordsOf(matrix), static_cast<int>(item % panels),
                            in.Rows(first_row, rows), out.Rows(first_row, rows));
            });
  }

  Device& device_;
  CpuLayout layout_;
  DeviceArray<uint32_t> words_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const QuantizerContext& context)
      : device_(context.device), use_(context.use) {}

  std::unique_ptr<QuantizedLinear> MakeLinear(const MatrixFormat& format,
                                              const ExpertRouting& routing) override {
    return std::make_unique<CpuLinear>(device_, format, routing, use_);
  }

  void Fit(const Source& source) override {
    const FitGroups fit = {source};
    ForEach(device_, fit.Count(), Weights(source), fit);
  }

  void Reorder(const Reordering& reordering) override {
    const Matrix& out = reordering.out;
    ForEach(device_, out.rows, int64_t{out.rows} * out.columns, [&](int row) {
      for (int column = 0; column < out.columns; ++column) reordering.Move<float>(row, column);
    });
  }

 private:
  Device& device_;
  LinearUse use_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(const QuantizerContext& context) {
  return std::make_unique<CpuBackend>(context);
}

}  // namespace outrider::quant
