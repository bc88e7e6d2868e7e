#include "runtime/network/page_layout.h"

#include <algorithm>
#include <cmath>

#include "outrider/model.h"

namespace outrider::nn {
namespace {

// A request no longer than the window takes at most this many times the memory of its KV.
constexpr double kMostWaste = 1.25;
// In windows. Pages are sized to waste the least on such a request and a short one together.
constexpr double kLongRequest = 8;

// With the first `kept` of the layers that have a window in the page itself.
PageLayout Pack(const Blueprint& blueprint, int kept) {
  PageLayout layout;
  std::vector<std::pair<PageLayout::Layer*, size_t>> others;
  layout.layers.reserve(blueprint.caches.size());
  for (const AttentionShape& cache : blueprint.caches) {
    const size_t bytes = KvBytesPerToken(blueprint, cache);
    std::vector<PageLayout::Layer>& layers = layout.layers.emplace_back(cache.Layers());
    for (int layer = 0; layer < cache.Layers(); ++layer) {
      if (cache.windows[layer] > 0 && kept-- <= 0) {
        others.emplace_back(&layers[layer], bytes);
      } else {
        layers[layer].offset = layout.bytes_per_token;
        layout.bytes_per_token += bytes;
      }
    }
  }
  for (const auto& [layer, bytes] : others)
    layout.bytes_per_token = std::max(layout.bytes_per_token, bytes);
  size_t used = layout.bytes_per_token;
  for (const auto& [layer, bytes] : others) {
    if (used + bytes > layout.bytes_per_token) {
      ++layout.parts;
      used = 0;
    }
    *layer = {layout.parts - 1, used};
    used += bytes;
  }
  return layout;
}

}  // namespace

size_t KvBytesPerToken(const Blueprint& blueprint, const AttentionShape& cache) {
  const DType type = cache.fp8_scales.empty() ? blueprint.settings.activation_type : DType::kFloat8;
  return SizeOf(type) * 2 * cache.KvWidth();
}

// Proposers have KV for every page of the pool, which is wasted on those that are parts.
std::optional<PageLayout> PageLayout::Of(const Blueprint& blueprint) {
  const WindowOptions& options = blueprint.settings.windows;
  if (!options.gives_back) return std::nullopt;
  const auto others = static_cast<double>(options.other_bytes_per_token);
  double lasting = others;
  double passing = 0;
  for (const AttentionShape& cache : blueprint.caches) {
    for (const int window : cache.windows)
      (window > 0 ? passing : lasting) += static_cast<double>(KvBytesPerToken(blueprint, cache));
  }
  std::optional<PageLayout> best;
  double least = INFINITY;
  for (int kept = 0;; ++kept) {
    PageLayout layout = Pack(blueprint, kept);
    const double page = static_cast<double>(layout.bytes_per_token) + others;
    const double on_short = page * (1 + layout.parts) / (lasting + passing);
    const double on_long =
        page * (kLongRequest + layout.parts) / (lasting * kLongRequest + passing);
    const bool is_better = on_short + on_long < least;
    if (layout.parts == 0) return is_better ? std::nullopt : best;
    if (!is_better || on_short > kMostWaste || layout.parts > kMostWindowParts) continue;
    least = on_short + on_long;
    best = std::move(layout);
  }
}

}  // namespace outrider::nn
