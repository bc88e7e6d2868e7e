#include "runtime/cpu/cpu_experts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <tuple>
#include <vector>

#include "kernel_parts/host_experts.h"
#include "runtime/argument_checks.h"
#include "runtime/cpu/packed_linear.h"
#include "runtime/cpu/row_kernels.h"

namespace outrider::cpu {
namespace {

class PackedExperts final : public Linear {
 public:
  PackedExperts(Device& device, Workers& workers, std::span<const StoredTensor> parts,
                const ExpertRouting& routing)
      : shape_(CheckStack(parts)), routing_(routing) {
    const size_t each = parts.size() / routing.experts;
    for (size_t first = 0; first < parts.size(); first += each)
      experts_.push_back(MakePackedLinear(device, workers, parts.subspan(first, each)));
  }

  void Apply(const Matrix& in, const Matrix& out) override {
    CheckExpertProduct(routing_, in, out, DType::kFloat32, shape_);
    MultiplyExpertsOnHost(routing_, in, out, [&](int expert, const Matrix& rows, const Matrix& to) {
      experts_[expert]->Apply(rows, to);
    });
  }

 private:
  StackedShape shape_;
  ExpertRouting routing_;
  std::vector<std::unique_ptr<Linear>> experts_;
};

void ChooseExperts(const RouterArgs& args, int row) {
  const ExpertRouting& routing = args.routing;
  auto* logits = args.logits.Row<float>(row);
  for (int output = 0; output < args.router.rows; ++output)
    logits[output] = Dot(args.router.Row<float>(output), args.in.Row<float>(row), args.in.columns);
  if (args.bias != nullptr) AddTo(logits, args.bias, routing.all_experts);
  std::array<int, kMostExperts> numbers;
  const auto order = std::span(numbers).first(routing.all_experts);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + routing.choices, {}, [&](int expert) {
    const bool is_number = !std::isnan(logits[expert]);
    return std::tuple(is_number, is_number ? -logits[expert] : 0, expert);
  });
  const auto weight_of = [&](int expert) { return std::exp(logits[expert] - logits[order[0]]); };
  float total = 0;
  for (const int expert : args.renormalize ? order.first(routing.choices) : order)
    total += weight_of(expert);

  const bool is_real = row < *args.real_rows;
  float* weights = args.weights + ptrdiff_t{row} * (routing.choices + 1);
  for (int choice = 0; choice < routing.choices; ++choice) {
    const int expert = order[choice] - args.first_expert;
    const bool is_here = is_real && expert >= 0 && expert < routing.experts;
    const float scale = args.scales != nullptr ? args.scales[order[choice]] : 1;
    weights[choice] = is_here ? weight_of(order[choice]) / total * scale : 0;
    routing.pair_experts[row * routing.choices + choice] = is_here ? expert : -1;
  }
  weights[routing.choices] =
      is_real && args.weighs_shared ? 1 / (1 + std::exp(-logits[routing.all_experts])) : 0;
}

}  // namespace

std::unique_ptr<Linear> MakePackedExperts(Device& device, Workers& workers,
                                          std::span<const StoredTensor> parts,
                                          const ExpertRouting& routing) {
  return std::make_unique<PackedExperts>(device, workers, parts, routing);
}

void RunRouter(Workers& workers, const RouterArgs& args) {
  const ExpertRouting& routing = args.routing;
  const int64_t rows = args.in.rows;
  workers.ForEach({rows, rows * args.router.rows * args.in.columns},
                  [&](int row) { ChooseExperts(args, row); });
  const int pairs = args.logits.rows * routing.choices;
  const int tile_rows = routing.TileRows(pairs);
  // For each expert, where its next pair goes. At the end of a tile it gets another.
  std::array<int, kMostExperts> places = {};
  int tiles = 0;
  for (int pair = 0; pair < pairs; ++pair) {
    const int expert = routing.pair_experts[pair];
    if (expert < 0) continue;
    int& place = places[expert];
    if (place == 0) *args.read_share += args.share_of_expert;
    if (place % tile_rows == 0) {
      place = tiles * tile_rows;
      routing.tile_experts[tiles++] = expert;
      std::fill_n(routing.tile_pairs + place, tile_rows, -1);
    }
    routing.tile_pairs[place++] = pair;
  }
  *routing.tiles_and_one = tiles + 1;
}

void SumRowOfExperts(const ExpertSum& sum, int row, const Matrix& out) {
  const float* weights = sum.weights + ptrdiff_t{row} * (sum.choices + 1);
  auto* to = out.Row<float>(row);
  std::fill_n(to, out.columns, 0.0F);
  for (int choice = 0; choice < sum.choices + (sum.shared.data != nullptr ? 1 : 0); ++choice) {
    if (weights[choice] == 0) continue;
    const float* part = choice < sum.choices ? sum.parts.Row<float>(row * sum.choices + choice)
                                             : sum.shared.Row<float>(row);
    ScaleAndAdd(part, weights[choice], to, to, out.columns);
  }
}

}  // namespace outrider::cpu
