#include "runtime/cuda/cuda_attention.h"

#include <fmt/core.h>

#include <numbers>

#include "runtime/argument_checks.h"
#include "runtime/cuda/attention_plan.h"
#include "runtime/cuda/kernels/attention.h"

namespace outrider {
namespace {

class CudaAttention final : public PagedAttention {
 public:
  CudaAttention(Device& device, const CudaQueue& queue, const AttentionShape& shape,
                const PassLimits& limits, int page_count)
      : queue_(queue),
        type_(device.ActivationType()),
        shape_(shape),
        limits_(limits),
        page_count_(page_count),
        capacity_(shape, limits),
        layer_{nullptr, page_count * kPageTokens * 2 * shape.kv_heads, shape.kv_heads,
               shape.head_dim, !shape.fp8_scales.empty()},
        setup_(SetUpAttend(queue, type_, layer_)),
        kv_(device, layer_.Bytes() * shape.Layers()),
        frequencies_(device, shape.rope.frequencies.size()),
        rows_(device, capacity_.rows),
        work_(device, capacity_.work + 1),
        pages_(device, capacity_.pages),
        partials_(device, capacity_.partial_floats),
        moves_(device, limits.rows) {
    frequencies_.Upload(shape.rope.frequencies);
  }

  void Prepare(const RaggedRows& rows) override {
    CheckRows(rows, limits_, page_count_);
    PlanAttention(rows, shape_, capacity_, setup_.blocks, plan_);
    plan_.work.insert(plan_.work.begin(), {.first_query = static_cast<int>(plan_.wide_work.size()),
                                           .query_count = static_cast<int>(plan_.work.size())});
    plan_.work.insert(plan_.work.end(), plan_.wide_work.begin(), plan_.wide_work.end());
    work_.Upload(plan_.work);
    // Before an upload, which keeps attention from reading the plan early.
    if (rows.device_masks != nullptr) {
      LaunchSetPaths(queue_, work_.Data() + 1, plan_.work.front().query_count, rows.device_masks,
                     shape_.heads / shape_.kv_heads);
    }
    rows_.Upload(plan_.rows);
    pages_.Upload(rows.pages);
  }

  void Store(int layer, const Matrix& qkv, const QkvAdjustment& adjustment) override {
    CheckMatrix("attention's qkv", qkv, type_, Bucket(), shape_.QkvWidth());
    LaunchStore(queue_, {qkv, adjustment, Layer(layer), shape_.heads, rows_.Data(),
                         frequencies_.Data(), shape_.rope.scale, Scales(layer)});
  }

  void Attend(int layer, const Matrix& queries, const Matrix& out) override {
    CheckMatrix("attention's queries", queries, type_, Bucket(), shape_.QueryWidth());
    CheckMatrix("attention's output", out, type_, Bucket(), shape_.QueryWidth());
    LaunchAttend(
        queue_,
        {queries, out, Layer(layer), shape_.heads, shape_.windows[layer], rows_.Data(),
         work_.Data() + 1, pages_.Data(), partials_.Data(),
         shape_.Scale() * Scales(layer).key * std::numbers::log2e_v<float>, Scales(layer).value},
        setup_);
  }

  void Move(std::span<const KvMove> moves) override {
    CheckMoves(moves, limits_, page_count_);
    moves_.Upload(moves);
    LaunchMoveKv(queue_, Layer(0), shape_.Layers(), moves_.Data(), static_cast<int>(moves.size()));
  }

 private:
  int Bucket() const { return static_cast<int>(plan_.rows.size()); }

  KvLayer Layer(int layer) const {
    CheckLayer(layer, shape_);
    KvLayer one = layer_;
    one.data = kv_.Data() + layer * layer_.Bytes();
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
  // With no address.
  KvLayer layer_;
  AttendSetup setup_;
  DeviceArray<std::byte> kv_;
  DeviceArray<float> frequencies_;
  DeviceArray<AttentionRow> rows_;
  DeviceArray<AttentionWork> work_;
  DeviceArray<PageId> pages_;
  DeviceArray<float> partials_;
  DeviceArray<KvMove> moves_;
  AttentionPlan plan_;
};

}  // namespace

std::unique_ptr<PagedAttention> MakeCudaAttention(Device& device, const CudaQueue& queue,
                                                  const AttentionShape& shape,
                                                  const PassLimits& limits, int page_count) {
  CheckAttentionShape(shape);
  if (shape.head_dim != 64 && shape.head_dim != 128 && shape.head_dim != 256) {
    throw Error(fmt::format("the GPU runs a head_dim of 64, 128 or 256, not {}; use --device cpu",
                            shape.head_dim));
  }
  return std::make_unique<CudaAttention>(device, queue, shape, limits, page_count);
}

}  // namespace outrider
