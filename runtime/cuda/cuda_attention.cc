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
        setup_(SetUpAttend(queue, type_, shape.head_dim)),
        layer_elements_(int64_t{page_count} * kPageTokens * 2 * shape.KvWidth()),
        kv_(device, layer_elements_ * shape.Layers()),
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
    plan_.work.insert(plan_.work.begin(), {.query_count = static_cast<int>(plan_.work.size())});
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
                         frequencies_.Data(), shape_.rope.scale});
  }

  void Attend(int layer, const Matrix& queries, const Matrix& out) override {
    CheckMatrix("attention's queries", queries, type_, Bucket(), shape_.QueryWidth());
    CheckMatrix("attention's output", out, type_, Bucket(), shape_.QueryWidth());
    LaunchAttend(queue_,
                 {queries, out, Layer(layer), shape_.heads, shape_.windows[layer], rows_.Data(),
                  work_.Data() + 1, pages_.Data(), partials_.Data(),
                  shape_.Scale() * std::numbers::log2e_v<float>},
                 setup_);
  }

  void Move(std::span<const KvMove> moves) override {
    CheckMoves(moves, limits_, page_count_);
    moves_.Upload(moves);
    LaunchMoveKv(queue_, Layer(0), shape_.Layers(), layer_elements_, moves_.Data(),
                 static_cast<int>(moves.size()));
  }

 private:
  int Bucket() const { return static_cast<int>(plan_.rows.size()); }

  KvLayer Layer(int layer) const {
    CheckLayer(layer, shape_);
    return {kv_.Data() + layer * layer_elements_, shape_.kv_heads, shape_.head_dim};
  }

  CudaQueue queue_;
  DType type_;
  AttentionShape shape_;
  PassLimits limits_;
  int page_count_;
  AttentionCapacity capacity_;
  AttendSetup setup_;
  int64_t layer_elements_;
  DeviceArray<uint16_t> kv_;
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
  if (shape.head_dim != 64 && shape.head_dim != 128) {
    throw Error(fmt::format("the GPU runs a head_dim of 64 or 128, not {}; use --device cpu",
                            shape.head_dim));
  }
  return std::make_unique<CudaAttention>(device, queue, shape, limits, page_count);
}

}  // namespace outrider
