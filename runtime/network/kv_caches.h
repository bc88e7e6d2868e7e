#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/internal/model.h"
#include "core/internal/operations.h"
#include "outrider/attention.h"
#include "outrider/memory_needs.h"
#include "runtime/kv_placement.h"
#include "runtime/network/page_layout.h"
#include "runtime/network/surroundings.h"

namespace outrider::nn {

// A network's KV on its device: a PagedAttention for each of the Blueprint's caches. If windows
// give pages back, they all lie in one pool. Calls queue work.
class KvCaches {
 public:
  static MemoryNeeds Needs(const Blueprint& blueprint, const PassLimits& limits,
                           const DeviceSizes& sizes);

  // `shapes` are the Blueprint's caches, with their stored scales. Throws Error.
  KvCaches(const Blueprint& blueprint, std::vector<AttentionShape> shapes,
           const Surroundings& surroundings);

  PagedAttention& operator[](int cache) const { return *caches_[cache]; }
  // As InternalModel::KvPool.
  InternalAttention* OnlyPool() const;

  void Prepare(const RaggedRows& rows);
  void Move(std::span<const KvMove> moves);
  // As InternalModel::MapWindows.
  void MapWindows(std::span<const WindowPage> pages);

 private:
  KvPlacement PlaceInPool(size_t cache) const;
  // Places the cache `shape` where the last layer like each of its own lies, with that one's
  // scales.
  KvPlacement LendTo(AttentionShape& shape) const;

  Device& device_;
  int page_count_;
  std::vector<AttentionShape> shapes_;
  std::vector<CacheKind> kinds_;
  LastCacheLayers last_layers_;
  // These four are empty unless windows give pages back.
  std::optional<PageLayout> layout_;
  DeviceArray<std::byte> pool_;
  // [part][page].
  DeviceArray<PageId> parts_;
  DeviceArray<PageId> cleared_;
  std::vector<std::unique_ptr<InternalAttention>> caches_;
};

}  // namespace outrider::nn
