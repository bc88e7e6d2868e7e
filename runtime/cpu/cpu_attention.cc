#include "runtime/cpu/cpu_attention.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <type_traits>
#include <vector>

#include "kernel_parts/float_formats.h"
#include "runtime/argument_checks.h"
#include "runtime/cpu/attention_kernels.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/host_memory.h"
#include "runtime/cpu/row_kernels.h"
#include "runtime/kv_placement.h"
#include "runtime/row_masks.h"

namespace outrider::cpu {
namespace {

// Rows attend in waves, whose partial results share one workspace. The rows of a wave visit a
// segment one after another, and so find it in the cache.
constexpr int kMaxWaveRows = 64;
// A wave has room for this many rows of the longest context.
constexpr int kMinWaveRows = 8;

int64_t WaveSegments(const PassLimits& limits) {
  const int64_t longest = CeilDiv(limits.context, kSegmentKeys);
  return std::min(std::max<int64_t>(longest * kMinWaveRows, 1024), longest * limits.rows);
}

size_t PartialsSize(const AttentionShape& shape, const PassLimits& limits) {
  return WaveSegments(limits) * shape.heads * PartialFloats(shape.head_dim);
}

size_t TurnsSize(const AttentionShape& shape, const PassLimits& limits) {
  return static_cast<size_t>(limits.rows) * shape.head_dim;
}

size_t MaxPassPages(const PassLimits& limits) {
  return static_cast<size_t>(limits.requests) * PagesFor(limits.context);
}

AttentionShape Checked(const AttentionShape& shape) {
  CheckAttentionShape(shape);
  return shape;
}

struct PagedRow {
  Row row;
  std::span<const PageId> pages;
  // Of its request.
  bool last = false;
};

// The part of a row's sequence of keys that a window leaves.
struct KeyRange {
  KeyRange(const Row& row, int window)
      : end(KeyCount(row)), begin(window > 0 ? std::max(0, end - window) : 0) {}

  int Segments() const { return CeilDiv(end - begin, kSegmentKeys); }

  int end;
  int begin;
};

// Calls visit(entry, count) for runs of entries, each within one page, that together are keys
// [begin, end) of the row's sequence.
template <typename Visit>
void ForEachRun(const Row& row, int begin, int end, const Visit& visit) {
  const int plain_end = std::min(end, row.block_start);
  for (int entry = begin; entry < plain_end;) {
    const int count = std::min(kPageTokens - entry % kPageTokens, plain_end - entry);
    visit(entry, count);
    entry += count;
  }
  uint64_t rest = row.mask;
  for (int key = row.block_start; key < end; ++key, rest &= rest - 1) {
    if (key >= begin) visit(row.block_start + std::countr_zero(rest), 1);
  }
}

// Consecutive rows that attend together.
struct Wave {
  int first_row = 0;
  int rows = 0;
  int most_segments = 0;
  // Row i has segments [starts[i], starts[i + 1]) of the workspace.
  std::array<int, kMaxWaveRows + 1> starts{};
};

// `Element` is float, or uint8_t for E4M3.
template <typename Element>
class CpuAttention final : public InternalAttention {
 public:
  CpuAttention(Device& device, Workers& workers, const AttentionShape& shape,
               const PassLimits& limits, int page_count, const KvPlacement* placement)
      : workers_(workers),
        shape_(Checked(shape)),
        limits_(limits),
        page_count_(page_count),
        head_dim_(shape.head_dim),
        own_pool_(device, placement == nullptr ? PoolBytes() + kPoolSlack * sizeof(float) : 0),
        placement_(placement != nullptr
                       ? *placement
                       : KvPlacement::LayerByLayer(own_pool_.Data(), shape.Layers(), page_count,
                                                   PageBytes())),
        partials_(device, PartialsSize(shape, limits)),
        turns_(device, TurnsSize(shape, limits)) {
    // Scattered reads would otherwise spend much of their time translating addresses.
    if (placement == nullptr) PreferHugePages(own_pool_.Data(), PoolBytes());
    rows_.reserve(limits.rows);
    pages_.reserve(MaxPassPages(limits));
  }

  void Prepare(const RaggedRows& batch) override {
    CheckRows(batch, limits_, page_count_);
    pages_.assign(batch.pages.begin(), batch.pages.end());
    rows_.clear();
    for (const RowGroup& group : batch.groups) {
      const auto pages = std::span(pages_).subspan(group.first_page, group.page_count);
      for (const Row& row : std::span(batch.rows).subspan(group.first_row, group.row_count)) {
        rows_.push_back({row, pages});
      }
      if (group.row_count > 0) rows_.back().last = true;
    }
    for (int row = 0; row < Rows(); ++row) {
      ComputeTurns(row);
      uint64_t& mask = rows_[row].row.mask;
      if (batch.device_masks != nullptr && StandsInFor(batch.device_masks[row], mask)) {
        mask = batch.device_masks[row];
      }
    }
  }

  void Store(int layer, const Matrix& qkv, const QkvAdjustment& adjustment) override {
    CheckLayer(layer, shape_);
    const size_t stride = CheckQueryStride("attention's qkv", qkv, DType::kFloat32, Rows(), shape_,
                                           KvColumns(shape_, adjustment.source));
    workers_.ForEach({Rows(), int64_t{Rows()} * qkv.columns}, [&](int64_t row) {
      auto* queries = qkv.Row<float>(row);
      float* keys = queries + shape_.heads * stride;
      if (adjustment.bias != nullptr) AddTo(queries, adjustment.bias, qkv.columns);
      const auto finish = [&](float* head, const float* norm) {
        if (norm != nullptr) Normalize(head, norm, adjustment.norm_epsilon, head, head_dim_);
        Rotate(head, Turns(row), 2 * Pairs());
      };
      for (int head = 0; head < shape_.heads; ++head)
        finish(queries + head * stride, adjustment.query_norm);
      if (adjustment.source == KvSource::kNone) return;
      const size_t to_value = KvColumns(shape_, adjustment.source) - shape_.KvWidth();
      for (int head = 0; head < shape_.kv_heads; ++head) {
        const Slot slot = SlotAt(layer, PoolIndex(rows_[row].pages, rows_[row].row.entry), head);
        float* key = keys + head * head_dim_;
        StoreValue(slot, key + to_value, adjustment, Scales(layer).value);
        finish(key, adjustment.key_norm);
        StoreKey(slot, key, Scales(layer).key);
      }
    });
  }

  void Attend(int layer, const Matrix& queries, const Matrix& out, const float* sinks) override {
    CheckLayer(layer, shape_);
    CheckQueryStride("attention's queries", queries, DType::kFloat32, Rows(), shape_, 0);
    CheckMatrix("attention's output", out, DType::kFloat32, Rows(), shape_.QueryWidth());
    for (int row = 0; row < Rows();) {
      const Wave wave = PlanWave(layer, row);
      ComputePartials(layer, wave, queries);
      JoinPartials(layer, wave, queries, out, sinks);
      row += wave.rows;
    }
  }

  void Move(std::span<const KvMove> moves) override {
    CheckMoves(moves, limits_, page_count_);
    const int64_t cost = std::ssize(moves) * shape_.Layers() * shape_.KvWidth() * kPageTokens;
    workers_.ForEach({shape_.Layers(), cost}, [&](int64_t layer) {
      for (const KvMove& move : moves) MoveInLayer(layer, move);
    });
  }

  const KvPlacement& Placement() const override { return placement_; }

  void ClearPage(PageId page) override {
    for (int layer = 0; layer < shape_.Layers(); ++layer)
      std::memset(PageOf(layer, page, 0), 0, PageBytes());
  }

 private:
  static constexpr bool kFp8 = std::is_same_v<Element, uint8_t>;

  // One token's key, whose elements lie kPageTokens apart, and its value.
  struct Slot {
    Element* key;
    Element* value;
  };

  int Rows() const { return static_cast<int>(rows_.size()); }
  KvScales Scales(int layer) const { return kFp8 ? shape_.fp8_scales[layer] : KvScales(); }
  size_t Pairs() const { return shape_.rope.frequencies.size(); }
  size_t QueryStride(const Matrix& queries) const { return queries.columns / shape_.heads; }
  float* Turns(int64_t row) const { return turns_.Data() + row * head_dim_; }
  size_t SegmentFloats() const { return shape_.heads * PartialFloats(head_dim_); }
  float* Partial(size_t segment, size_t head) const {
    return partials_.Data() + segment * SegmentFloats() + head * PartialFloats(head_dim_);
  }
  size_t PageBytes() const { return sizeof(Element) * 2 * kPageTokens * shape_.KvWidth(); }
  size_t PoolBytes() const { return PageBytes() * page_count_ * shape_.Layers(); }
  Element* PageOf(size_t layer, PageId page, size_t kv_head) const {
    const KvPlace& place = placement_.layers[layer];
    return reinterpret_cast<Element*>(place.data + place.Find(page) * placement_.page_stride) +
           kv_head * 2 * kPageTokens * head_dim_;
  }
  Slot SlotAt(size_t layer, int pool_index, size_t kv_head) const {
    Element* page = PageOf(layer, pool_index / kPageTokens, kv_head);
    const size_t token = pool_index % kPageTokens;
    return {page + token, page + (kPageTokens + token) * head_dim_};
  }

  void ComputeTurns(int row) {
    const auto position = static_cast<float>(rows_[row].row.position);
    float* cosines = Turns(row);
    float* sines = cosines + Pairs();
    for (size_t i = 0; i < Pairs(); ++i) {
      const float angle = position * shape_.rope.frequencies[i];
      cosines[i] = std::cos(angle) * shape_.rope.scale;
      sines[i] = std::sin(angle) * shape_.rope.scale;
    }
  }

  static Element Encode(float x, float scale) {
    // Saturating would hide an overflow.
    if constexpr (kFp8)
      return ToE4m3(std::isfinite(x) ? x / scale : NAN);
    else
      return x;
  }

  void StoreValue(const Slot& slot, const float* value, const QkvAdjustment& adjustment,
                  float scale) const {
    float factor = 1;
    if (adjustment.norms_values) {
      const float squares = std::inner_product(value, value + head_dim_, value, 0.0F);
      factor =
          std::isfinite(squares)
              ? 1 / std::sqrt(squares / static_cast<float>(head_dim_) + adjustment.norm_epsilon)
              : NAN;
    }
    for (size_t i = 0; i < head_dim_; ++i) slot.value[i] = Encode(value[i] * factor, scale);
  }

  void StoreKey(const Slot& slot, const float* key, float scale) const {
    for (size_t i = 0; i < head_dim_; ++i) slot.key[i * kPageTokens] = Encode(key[i], scale);
    // The softmax may give such a key no weight, which would hide the overflow.
    if (!std::all_of(key, key + head_dim_, [](float x) { return std::isfinite(x); })) {
      slot.value[0] = Encode(NAN, 1);
    }
  }

  void MoveInLayer(size_t layer, const KvMove& move) {
    for (int kv_head = 0; kv_head < shape_.kv_heads; ++kv_head) {
      const Slot from = SlotAt(layer, move.from, kv_head);
      const Slot to = SlotAt(layer, move.to, kv_head);
      for (size_t i = 0; i < head_dim_; ++i) {
        to.key[i * kPageTokens] = from.key[i * kPageTokens];
        to.value[i] = from.value[i];
      }
    }
  }

  Wave PlanWave(int layer, int first_row) const {
    Wave wave{.first_row = first_row};
    const int64_t room = WaveSegments(limits_);
    for (; wave.rows < std::min(kMaxWaveRows, Rows() - first_row); ++wave.rows) {
      const int segments =
          KeyRange(rows_[first_row + wave.rows].row, shape_.windows[layer]).Segments();
      if (wave.starts[wave.rows] + segments > room) break;
      wave.starts[wave.rows + 1] = wave.starts[wave.rows] + segments;
      wave.most_segments = std::max(wave.most_segments, segments);
    }
    return wave;
  }

  void ComputePartials(int layer, const Wave& wave, const Matrix& queries) {
    const size_t heads = shape_.heads / shape_.kv_heads;
    const Loop loop{int64_t{shape_.kv_heads} * wave.most_segments * wave.rows,
                    int64_t{wave.starts[wave.rows]} * kSegmentKeys * shape_.QueryWidth(),
                    wave.rows == 1 ? 1 : 8};
    workers_.ForEach(loop, [&](int64_t item) {
      const auto index = static_cast<int>(item % wave.rows);
      const auto kv_head = static_cast<int>(item / wave.rows % shape_.kv_heads);
      const auto segment = static_cast<int>(item / wave.rows / shape_.kv_heads);
      if (wave.starts[index] + segment >= wave.starts[index + 1]) return;
      const int row = wave.first_row + index;
      std::array<SeenPage, kMaxSegmentPages> pages;
      AttendToSegment({.pages = FindPages(layer, rows_[row], segment, kv_head, pages),
                       .fp8 = kFp8,
                       .head_dim = head_dim_,
                       .scale = shape_.Scale() * Scales(layer).key,
                       .heads = heads,
                       .queries = queries.Row<float>(row) + kv_head * heads * QueryStride(queries),
                       .query_stride = QueryStride(queries),
                       .partials = Partial(wave.starts[index] + segment, kv_head * heads)});
    });
  }

  // Returns the part of `pages` that it filled.
  std::span<const SeenPage> FindPages(int layer, const PagedRow& row, int segment, int kv_head,
                                      std::span<SeenPage> pages) const {
    const KeyRange keys(row.row, shape_.windows[layer]);
    const int begin = keys.begin + segment * kSegmentKeys;
    size_t found = 0;
    int last_page = -1;
    ForEachRun(row.row, begin, std::min(keys.end, begin + kSegmentKeys), [&](int entry, int count) {
      if (entry / kPageTokens != last_page) {
        last_page = entry / kPageTokens;
        pages[found++] = PageAt(layer, row, last_page, kv_head);
      }
      pages[found - 1].tokens |= ((1U << count) - 1) << entry % kPageTokens;
    });
    return pages.first(found);
  }

  // The KV heads take turns at a segment, and then the next segment follows. Only a request's last
  // row prefetches, since its other rows read the same pages.
  SeenPage PageAt(int layer, const PagedRow& row, size_t page, int kv_head) const {
    const Element* data = PageOf(layer, row.pages[page], kv_head);
    const size_t next_head = (kv_head + 1) % shape_.kv_heads;
    const size_t next_page = next_head == 0 ? page + kSegmentKeys / kPageTokens : page;
    if (!row.last || next_page >= row.pages.size()) return {data, 0, 0};
    return {data, 0, PageOf(layer, row.pages[next_page], next_head) - data};
  }

  void JoinPartials(int layer, const Wave& wave, const Matrix& queries, const Matrix& out,
                    const float* sinks) const {
    const Loop loop{int64_t{wave.rows} * shape_.heads,
                    int64_t{wave.starts[wave.rows]} * shape_.QueryWidth()};
    workers_.ForEach(loop, [&](int64_t item) {
      const auto index = static_cast<int>(item / shape_.heads);
      const size_t head = item % shape_.heads;
      const int row = wave.first_row + index;
      float* result = out.Row<float>(row) + head * head_dim_;
      JoinSegments(Partial(wave.starts[index], head), wave.starts[index + 1] - wave.starts[index],
                   SegmentFloats(), head_dim_, Scales(layer).value,
                   sinks != nullptr ? sinks[head] : -INFINITY, result);
      if (QueryStride(queries) == head_dim_) return;
      const float* gate = queries.Row<float>(row) + (2 * head + 1) * head_dim_;
      for (size_t i = 0; i < head_dim_; ++i) result[i] /= 1 + std::exp(-gate[i]);
    });
  }

  Workers& workers_;
  AttentionShape shape_;
  PassLimits limits_;
  int page_count_;
  size_t head_dim_;
  DeviceArray<std::byte> own_pool_;
  // A layer's page has its KV heads in turn, each laid out as a SeenPage.
  KvPlacement placement_;
  // [segment of the wave][head].
  DeviceArray<float> partials_;
  // Each row's cosines and sines.
  DeviceArray<float> turns_;
  std::vector<PageId> pages_;
  std::vector<PagedRow> rows_;
};

}  // namespace

std::unique_ptr<InternalAttention> MakeCpuAttention(Device& device, Workers& workers,
                                                    const AttentionShape& shape,
                                                    const PassLimits& limits, int page_count,
                                                    const KvPlacement* placement) {
  if (shape.fp8_scales.empty()) {
    return std::make_unique<CpuAttention<float>>(device, workers, shape, limits, page_count,
                                                 placement);
  }
  return std::make_unique<CpuAttention<uint8_t>>(device, workers, shape, limits, page_count,
                                                 placement);
}

}  // namespace outrider::cpu

namespace outrider {

size_t CpuAttentionWorkspaceBytes(const AttentionShape& shape, const PassLimits& limits) {
  const size_t floats =
      cpu::PartialsSize(shape, limits) + cpu::TurnsSize(shape, limits) + cpu::kPoolSlack;
  return floats * sizeof(float) + limits.rows * sizeof(cpu::PagedRow) +
         cpu::MaxPassPages(limits) * sizeof(PageId);
}

}  // namespace outrider
