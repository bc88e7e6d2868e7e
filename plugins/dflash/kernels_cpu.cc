#include "kernels.h"
#include "outrider/operations.h"

namespace outrider::dflash {
namespace {

struct LoneThread {
  using Element = float;
  static constexpr int kSize = 1;

  static int Member() { return 0; }
  static float Sum(float own) { return own; }
  static heads::Key Max(heads::Key own) { return own; }
  static void Sync() {}
  template <typename T>
  static T& Shared() {
    thread_local T memory;
    return memory;
  }
};

class CpuKernels final : public Kernels {
 public:
  explicit CpuKernels(Device& device) : ops_(device.Ops()) {}

  void Rank(const Ranking& ranking) override {
    ForEach(ranking.logits.rows, int64_t{16} * ranking.draft_vocabulary, [&](int index) {
      const auto best =
          heads::BestColumns(ranking.draft_vocabulary, ranking.width, ranking.ScoresOf(index));
      for (int rank = 0; rank < ranking.width; ++rank) ranking.Keep(index, rank, best[rank]);
    });
  }

  void Run(const TeamStep& any) override {
    constexpr int kRoughCost = 1024;
    std::visit(
        [&](const auto& step) {
          ForEach(step.Count(), kRoughCost, [&](int index) { step(index, LoneThread()); });
        },
        any);
  }

 private:
  template <typename Body>
  void ForEach(int count, int64_t cost_of_each, const Body& body) const {
    ops_.ForRanges(count, count * cost_of_each, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) body(static_cast<int>(index));
    });
  }

  Operations& ops_;
};

}  // namespace

std::unique_ptr<Kernels> MakeCpuKernels(Device& device) {
  return std::make_unique<CpuKernels>(device);
}

}  // namespace outrider::dflash
