#include "runtime/cuda/cuda_attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/argument_checks.h"
#include "runtime/cuda/attention_plan.h"
#include "runtime/cuda/kernels/attention.h"

namespace outrider {
namespace {

KvLayer DescribeLayers(const AttentionShape& shape, int page_count, const KvPlacement* placement) {
  KvLayer kv = {
      .kv_heads = shape.kv_heads, .head_dim = shape.head_dim, .is_fp8 = !shape.fp8_scales.empty()};
  const size_t stride = placement != nullptr ? placement->page_stride : kv.PageBytes();
  const size_t lines = ((page_count - 1) * stride + kv.PageBytes()) / kv.LineBytes();
  if (lines > INT32_MAX) throw Error(fmt::format("the GPU cannot count {} keys and values", lines));
  kv.lines = static_cast<int>(lines);
  kv.page_lines = static_cast<int>(stride / kv.LineBytes());
  return kv;
}

class CudaAttention final : public InternalAttention {
 public:
  CudaAttention(Device& device, const CudaQueue& queue, const AttentionShape& shape,
                const PassLimits& limits, int page_count, const KvPlacement* placement)
      : queue_(queue),
        type_(device.ActivationType()),
        shape_(shape),
        limits_(limits),
        page_count_(page_count),
        capacity_(shape, limits),
        layer_(DescribeLayers(shape, page_count, placement)),
        setup_(SetUpAttend(queue, type_, layer_)),
        own_kv_(device,
                placement == nullptr ? layer_.PageBytes() * page_count * shape.Layers() : 0),
        placement_(placement != nullptr
                       ? *placement
                       : KvPlacement::LayerByLayer(own_kv_.Data(), shape.Layers(), page_count,
                                                   layer_.PageBytes())),
        places_(device, shape.Layers()),
        frequencies_(device, shape.rope.frequencies.size()),
        windows_(PlannedWindows(shape)),
        rows_(device, capacity_.plans * capacity_.rows),
        work_(device, capacity_.plans * (capacity_.work + 1)),
        pages_(device, capacity_.pages),
        sums_(device, capacity_.partial_floats + capacity_.kept_floats),
        moves_(device, limits.rows) {
    places_.Upload(placement_.layers);
    frequencies_.Upload(shape.rope.frequencies);
  }

  void Prepare(const RaggedRows& rows) override {
    CheckRows(rows, limits_, page_count_);
    for (size_t index = 0; index < windows_.size(); ++index) {
      PlanAttention(rows, shape_, windows_[index], capacity_, setup_.blocks, plan_);
      const int narrow = static_cast<int>(plan_.work.size());
      plan_.work.insert(
          plan_.work.begin(),
          {.first_query = narrow, .query_count = static_cast<int>(plan_.wide_work.size())});
      plan_.work.insert(plan_.work.end(), plan_.wide_work.begin(), plan_.wide_work.end());
      work_.Upload(plan_.work, index * (capacity_.work + 1));
      // Before an upload, which keeps attention from reading the plan early.
      if (rows.device_masks != nullptr) {
        LaunchSetPaths(queue_, Work(index), narrow, rows.device_masks,
                       shape_.heads / shape_.kv_heads);
      }
      rows_.Upload(plan_.rows, index * capacity_.rows);
    }
    pages_.Upload(rows.pages);
  }

  void Store(int layer, const Matrix& qkv, const QkvAdjustment& adjustment) override {
    const int stride = CheckQueryStride("attention's qkv", qkv, type_, Bucket(), shape_,
                                        KvColumns(shape_, adjustment.source));
    LaunchStore(queue_, {qkv, adjustment, Layer(layer), shape_.heads, stride, rows_.Data(),
                         frequencies_.Data(), static_cast<int>(frequencies_.Size()),
                         shape_.rope.scale, Scales(layer)});
  }

  void Attend(int layer, const Matrix& queries, const Matrix& out, const float* sinks) override {
    const int stride = CheckQueryStride("attention's queries", queries, type_, Bucket(), shape_, 0);
    CheckMatrix("attention's output", out, type_, Bucket(), shape_.QueryWidth());
    const KvLayer kv = Layer(layer);
    const size_t plan = std::ranges::find(windows_, shape_.windows[layer]) - windows_.begin();
    const KvScales scales = Scales(layer);
    const float query_scale = std::ldexp(1.0F, std::ilogb(scales.key));
    LaunchAttend(
        queue_,
        {.queries = queries,
         .out = out,
         .kv = kv,
         .heads = shape_.heads,
         .query_stride = stride,
         .window = windows_[plan],
         .sinks = sinks,
         .rows = rows_.Data() + plan * capacity_.rows,
         .work = Work(plan),
         .pages = pages_.Data(),
         .partials = sums_.Data(),
         .kept_sums = sums_.Data() + capacity_.partial_floats,
         .query_scale = query_scale,
         .log2_scale = shape_.Scale() * (scales.key / query_scale) * std::numbers::log2e_v<float>,
         .value_scale = scales.value},
        setup_);
  }

  void Move(std::span<const KvMove> moves) override {
    CheckMoves(moves, limits_, page_count_);
    moves_.Upload(moves);
    LaunchMoveKv(queue_, layer_, places_.Data(), shape_.Layers(), moves_.Data(),
                 static_cast<int>(moves.size()));
  }

  const KvPlacement& Placement() const override { return placement_; }
  void ClearPage(PageId page) override {
    LaunchClearPage(queue_, layer_, places_.Data(), shape_.Layers(), page);
  }

 private:
  int Bucket() const { return static_cast<int>(plan_.rows.size()); }
  AttentionWork* Work(size_t plan) const { return work_.Data() + plan * (capacity_.work + 1) + 1; }

  KvLayer Layer(int layer) const {
    CheckLayer(layer, shape_);
    KvLayer one = layer_;
    one.place = placement_.layers[layer];
    return one;
  }

  KvScales Scales(int layer) const {
    return layer_.is_fp8 ? shape_.fp8_scales.at(layer) : KvScales();
  }

  CudaQueue queue_;
  DType type_;
  AttentionShape shape_;
  PassLimits limits_;
  int page_count_;
  AttentionCapacity capacity_;
  // With no place.
  KvLayer layer_;
  AttendSetup setup_;
  DeviceArray<std::byte> own_kv_;
  KvPlacement placement_;
  DeviceArray<KvPlace> places_;
  DeviceArray<float> frequencies_;
  // These three have a part for each window's plan.
  std::vector<int> windows_;
  DeviceArray<AttentionRow> rows_;
  DeviceArray<AttentionWork> work_;
  DeviceArray<PageId> pages_;
  DeviceArray<float> sums_;
  DeviceArray<KvMove> moves_;
  AttentionPlan plan_;
};

}  // namespace

std::unique_ptr<InternalAttention> MakeCudaAttention(Device& device, const CudaQueue& queue,
                                                     const AttentionShape& shape,
                                                     const PassLimits& limits, int page_count,
                                                     const KvPlacement* placement) {
  CheckAttentionShape(shape);
  if (shape.head_dim != 64 && shape.head_dim != 128 && shape.head_dim != 256 &&
      shape.head_dim != 512) {
    throw Error(
        fmt::format("the GPU runs a head_dim of 64, 128, 256 or 512, not {}; use --device cpu",
                    shape.head_dim));
  }
  if (const int step = LanePairs(shape.head_dim); shape.rope.frequencies.size() % step != 0) {
    throw Error(fmt::format(
        "the GPU rotates a multiple of {} elements of a head of {}, not {}; use --device cpu",
        2 * step, shape.head_dim, 2 * shape.rope.frequencies.size()));
  }
  return std::make_unique<CudaAttention>(device, queue, shape, limits, page_count, placement);
}

}  // namespace outrider
