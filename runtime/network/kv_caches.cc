#include "runtime/network/kv_caches.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "outrider/error.h"
#include "outrider/operations.h"

namespace outrider::nn {
namespace {

// The CPU's kernels read this far past a pool.
constexpr size_t kSlackBytes = 256;
constexpr size_t kPagesClearedAtOnce = 4096;

RaggedRows LookingAhead(RaggedRows batch) {
  for (const RowGroup& group : batch.groups) {
    const auto rows = std::span(batch.rows).subspan(group.first_row, group.row_count);
    for (Row& row : rows) row.mask |= row.mask != 0 ? rows.back().mask : 0;
  }
  return batch;
}

}  // namespace

MemoryNeeds KvCaches::Needs(const Blueprint& blueprint, const PassLimits& limits,
                            const DeviceSizes& sizes) {
  MemoryNeeds needs;
  for (size_t index = 0; index < blueprint.caches.size(); ++index) {
    const AttentionShape& cache = blueprint.caches[index];
    needs.workspace_bytes += sizes.AttentionWorkspaceBytes(cache, limits);
    if (blueprint.cache_kinds[index] == CacheKind::kTargets) continue;
    needs += {.bytes_per_token = KvBytesPerToken(blueprint, cache) * cache.Layers(),
              .kv_layers = cache.Layers()};
  }
  const std::optional<PageLayout> layout = PageLayout::Of(blueprint);
  if (!layout) return needs;
  // A page's list of parts takes less than a word for each token.
  static_assert(kMostWindowParts <= kPageTokens);
  return {
      .workspace_bytes = needs.workspace_bytes + kSlackBytes + kPagesClearedAtOnce * sizeof(PageId),
      .bytes_per_token = layout->bytes_per_token + sizeof(PageId)};
}

KvCaches::KvCaches(const Blueprint& blueprint, std::vector<AttentionShape> shapes,
                   const Surroundings& surroundings)
    : device_(surroundings.device),
      page_count_(surroundings.page_count),
      shapes_(std::move(shapes)),
      kinds_(blueprint.cache_kinds),
      last_layers_(blueprint.last_cache_layers),
      layout_(PageLayout::Of(blueprint)) {
  if (layout_) {
    pool_ = {device_, layout_->bytes_per_token * kPageTokens * page_count_ + kSlackBytes};
    parts_ = {device_, static_cast<size_t>(layout_->parts) * page_count_};
    cleared_ = {device_, kPagesClearedAtOnce};
  }
  for (size_t index = 0; index < shapes_.size(); ++index) {
    AttentionShape& shape = shapes_[index];
    std::optional<KvPlacement> placement;
    int page_count = page_count_;
    if (kinds_[index] == CacheKind::kTargets) {
      const KvCaches* targets = Internal(*surroundings.target).Caches();
      if (targets == nullptr) throw Error("the target's KV is not on this device");
      placement = targets->LendTo(shape);
      page_count = targets->page_count_;
    } else if (layout_) {
      placement = PlaceInPool(index);
    } else if (surroundings.kv_memory != nullptr) {
      placement = KvPlacement::LayerByLayer(surroundings.kv_memory, shape.Layers(), page_count,
                                            KvBytesPerToken(blueprint, shape) * kPageTokens);
    }
    caches_.push_back(InternalOps(device_).PlaceAttention(shape, surroundings.limits, page_count,
                                                          placement ? &*placement : nullptr));
  }
}

InternalAttention* KvCaches::OnlyPool() const {
  return caches_.size() == 1 && !layout_ ? caches_.front().get() : nullptr;
}

void KvCaches::Prepare(const RaggedRows& rows) {
  for (size_t cache = 0; cache < caches_.size(); ++cache) {
    if (kinds_[cache] == CacheKind::kLooksAhead) {
      caches_[cache]->Prepare(LookingAhead(rows));
    } else {
      caches_[cache]->Prepare(rows);
    }
  }
}

void KvCaches::Move(std::span<const KvMove> moves) {
  for (const auto& cache : caches_) cache->Move(moves);
}

void KvCaches::MapWindows(std::span<const WindowPage> pages) {
  if (!layout_) throw Error("the model keeps its windows in its own pages");
  std::vector<IndexedValue> entries;
  std::vector<PageId> cleared;
  for (const WindowPage& page : pages) {
    const auto parts = std::span(page.parts).first(layout_->parts);
    if (const auto [least, most] = std::ranges::minmax(parts);
        std::min(least, page.page) < 0 || std::max(most, page.page) >= page_count_) {
      throw Error(fmt::format("KV page {} or one of its parts lies outside the pool", page.page));
    }
    for (int part = 0; part < layout_->parts; ++part)
      entries.push_back({part * page_count_ + page.page, parts[part]});
    if (!page.is_new) continue;
    cleared.push_back(page.page);
    cleared.insert(cleared.end(), parts.begin(), parts.end());
  }
  device_.Scatter(parts_.Data(), entries);
  for (std::span<const PageId> rest = cleared; !rest.empty();) {
    const size_t count = std::min(rest.size(), cleared_.Size());
    cleared_.Upload(rest.first(count));
    InternalOps(device_).ClearPages(pool_.Data(), layout_->bytes_per_token * kPageTokens,
                                    cleared_.Data(), static_cast<int>(count));
    rest = rest.subspan(count);
  }
}

KvPlacement KvCaches::PlaceInPool(size_t cache) const {
  KvPlacement placement = {layout_->bytes_per_token * kPageTokens};
  for (const auto& [part, offset] : layout_->layers[cache]) {
    placement.layers.push_back(
        {pool_.Data() + offset * kPageTokens,
         part == kNone ? nullptr : parts_.Data() + ptrdiff_t{part} * page_count_});
  }
  return placement;
}

KvPlacement KvCaches::LendTo(AttentionShape& shape) const {
  KvPlacement placement;
  for (int layer = 0; layer < shape.Layers(); ++layer) {
    const CacheLayer last = last_layers_.Of(shape.windows[layer] > 0).value();
    const KvPlacement& own = caches_[last.cache]->Placement();
    placement.page_stride = own.page_stride;
    placement.layers.push_back(own.layers[last.layer]);
    if (!shape.fp8_scales.empty())
      shape.fp8_scales[layer] = shapes_[last.cache].fp8_scales[last.layer];
  }
  return placement;
}

}  // namespace outrider::nn
