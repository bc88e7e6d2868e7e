#include <algorithm>

#include "kernels.h"
#include "outrider/operations.h"

namespace outrider::heads {
namespace {

void OfferBest(const Tree& tree, int lane, int columns, int width) {
  const auto best =
      BestColumns(columns, width, [&](int column) { return tree.Score(lane, column); });
  for (int rank = 0; rank < width; ++rank)
    tree.Offer(lane, rank, best[rank].column, best[rank].chance);
}

class CpuKernels final : public Kernels {
 public:
  explicit CpuKernels(Device& device) : ops_(device.Ops()) {}

  void CopyRows(const RowCopy& copy) override {
    for (int row = 0; row < copy.rows; ++row) {
      auto* to = copy.to.Row<float>(copy.to_rows != nullptr ? copy.to_rows[row] : row);
      for (const Matrix& part : std::span(copy.parts, copy.part_count)) {
        to = std::copy_n(part.Row<float>(copy.from_rows[row]), part.columns, to);
      }
    }
  }

  void Grow(const Forest& forest) override {
    const int64_t cost = int64_t{16} * forest.logits.rows * forest.draft_vocabulary;
    ops_.ForRanges(int64_t{forest.count} * forest.width, cost, [&](int64_t begin, int64_t end) {
      for (int64_t work = begin; work < end; ++work) {
        const Tree tree(forest, static_cast<int>(work / forest.width));
        const auto lane = static_cast<int>(work % forest.width);
        if (lane < tree.Lanes()) OfferBest(tree, lane, forest.draft_vocabulary, forest.width);
      }
    });
    for (int index = 0; index < forest.count; ++index) {
      const Tree tree(forest, index);
      tree.Select(0, 1);
      tree.Finish(0, 1);
    }
  }

 private:
  Operations& ops_;
};

}  // namespace

std::unique_ptr<Kernels> MakeCpuKernels(Device& device) {
  return std::make_unique<CpuKernels>(device);
}

}  // namespace outrider::heads
