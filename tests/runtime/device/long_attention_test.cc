// A GPU gives long prompts, and decoding after them, to different kernels.
#include <boost/test/unit_test.hpp>
#include <numeric>
#include <random>

#include "outrider/operations.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/device_data.h"

namespace outrider::test {
namespace {

// One request, whose projections repeat after kPeriod tokens.
class LongText {
 public:
  static constexpr int kChunk = 1000;
  static constexpr int kPeriod = 1009;

  LongText(Device& device, AttentionShape shape, int length, bool gated)
      : device_(device),
        shape_(WithRope(std::move(shape))),
        width_(shape_.QkvWidth() + (gated ? shape_.QueryWidth() : 0)),
        pages_(PagesFor(length + kMaxDraftNodes)),
        attention_(device.Ops().MakeAttention(shape_, {kChunk, kChunk, 1, length + kMaxDraftNodes},
                                              static_cast<int>(pages_.size()) + 1)),
        period_(device, device.ActivationType(), kPeriod, width_),
        qkv_(device, device.ActivationType(), device.RowBucket(kChunk), width_),
        out_(device, device.ActivationType(), device.RowBucket(kChunk), shape_.QueryWidth()),
        sources_(device, device.RowBucket(kChunk)) {
    std::iota(pages_.begin(), pages_.end(), 1);
    std::ranges::shuffle(pages_, std::mt19937(1));
    UploadMatrix(device, RandomMatrix(kPeriod, width_, {5, 0, 2}), period_.View());
  }

  static std::vector<Row> Text(int begin, int end) {
    std::vector<Row> rows;
    for (int position = begin; position < end; ++position) rows.push_back(CausalRow(position));
    return rows;
  }

  Matrix Store(const std::vector<Row>& rows) {
    RaggedRows batch;
    batch.BeginGroup(pages_);
    std::vector<int32_t> sources;
    for (const Row& row : rows) {
      batch.Add(row);
      sources.push_back(row.position % kPeriod);
    }
    sources_.Upload(sources);
    attention_->Prepare(batch);
    const Matrix qkv = qkv_.FirstRows(device_.RowBucket(batch.Size()));
    device_.Ops().CopyRows(period_.View(), sources_.Data(), qkv);
    attention_->Store(0, qkv, {});
    return qkv.Columns(0, width_ - 2 * shape_.KvWidth());
  }

  HostMatrix Run(const std::vector<Row>& rows) {
    device_.Clear(out_.View().data,
                  DeviceMatrix::Bytes(out_.View().type, kChunk, shape_.QueryWidth()));
    const Matrix queries = Store(rows);
    attention_->Attend(0, queries, out_.FirstRows(queries.rows));
    return DownloadMatrix(device_, out_.FirstRows(static_cast<int>(rows.size())));
  }

 private:
  static AttentionShape WithRope(AttentionShape shape) {
    for (int i = 0; i < shape.head_dim / 2; ++i)
      shape.rope.frequencies.push_back(1.0F / (1 + i * i * i));
    return shape;
  }

  Device& device_;
  AttentionShape shape_;
  int width_;
  std::vector<PageId> pages_;
  std::unique_ptr<PagedAttention> attention_;
  DeviceMatrix period_;
  DeviceMatrix qkv_;
  DeviceMatrix out_;
  DeviceArray<int32_t> sources_;
};

void CheckEveryKindOfRow(Device& device, const AttentionShape& shape, int length, int chunk,
                         bool gated = false) {
  BOOST_TEST_INFO_SCOPE(fmt::format("{} heads of {}, a window of {}, {} tokens{}", shape.heads,
                                    shape.head_dim, shape.windows[0], length,
                                    shape.fp8_scales.empty() ? "" : ", FP8"));
  LongText text(device, shape, length, gated);
  const int start = length - chunk;
  for (int begin = 0; begin < start; begin += LongText::kChunk)
    text.Store(LongText::Text(begin, std::min(begin + LongText::kChunk, start)));
  const HostMatrix prefill = text.Run(LongText::Text(start, length));
  BOOST_TEST(std::ranges::count(prefill.values, 0.0F) < std::ssize(prefill.values) / 100);

  for (int row = 0; row < chunk; row += 50) {
    const int rows = std::min(50, chunk - row);
    CheckIdentical("a chain", text.Run(LongText::Text(start + row, start + row + rows)),
                   prefill.Rows(row, rows));
  }
  CheckIdentical("a decode row", text.Run({CausalRow(length - 1)}), prefill.Rows(chunk - 1, 1));
  // Each node of the text has a twin before it, so that the path has gaps.
  constexpr int kDepth = kMaxDraftNodes / 2;
  const int root = length - kDepth;
  std::vector<Row> tree;
  for (uint64_t path = 0, node = 0; node < kMaxDraftNodes; ++node) {
    const uint64_t mask = path | uint64_t{1} << node;
    tree.push_back({root + static_cast<int>(node / 2), root + static_cast<int>(node), root, mask});
    if (node % 2 == 1) path = mask;
  }
  const HostMatrix nodes = text.Run(tree);
  for (int depth = 0; depth < kDepth; ++depth)
    CheckIdentical("a node", nodes.Rows(2 * depth + 1, 1), prefill.Rows(chunk - kDepth + depth, 1));
}

BOOST_AUTO_TEST_SUITE(long_attention)

DEVICE_TEST_CASE(PrefillChainDecodeAndTreeRowsAreIdentical) {
  const bool on_gpu = device.Kind() == DeviceKind::kCuda;
  const std::vector<AttentionShape> shapes = {
      {.heads = 2, .kv_heads = 1, .head_dim = 64, .windows = {700}},
      {.heads = 16, .kv_heads = 4, .head_dim = 128, .windows = {0}},
      {.heads = 32, .kv_heads = 8, .head_dim = 128, .windows = {9000}, .scale = 0.5F},
      {.heads = 28, .kv_heads = 4, .head_dim = 128, .windows = {5000}},
      {.heads = 9, .kv_heads = 3, .head_dim = 64, .windows = {0}},
      {.heads = 8, .kv_heads = 2, .head_dim = 256, .windows = {0}},
      // Scores so far apart that earlier segments are scaled.
      {.heads = 4, .kv_heads = 1, .head_dim = 256, .windows = {9000}, .scale = 0.5F},
      {.heads = 8, .kv_heads = 2, .head_dim = 512, .windows = {20000}}};
  for (AttentionShape shape : std::span(shapes).first(on_gpu ? shapes.size() : 1)) {
    for (const bool fp8 : {false, true}) {
      if (fp8) shape.fp8_scales = {{0.03F, 0.02F}};
      CheckEveryKindOfRow(device, shape, 1301, 333);
      if (!on_gpu) continue;
      CheckEveryKindOfRow(device, shape, LongText::kChunk, LongText::kChunk);
      // Sums are folded at every 8,192nd key, which the first tree reaches across.
      CheckEveryKindOfRow(device, shape, 16384 + 20, 777);
      CheckEveryKindOfRow(device, shape, 32768, 777);
    }
  }
}

DEVICE_TEST_CASE(AndSoAreTheyWithGates) {
  const bool on_gpu = device.Kind() == DeviceKind::kCuda;
  AttentionShape shape = {.heads = 24, .kv_heads = 4, .head_dim = 256, .windows = {0}};
  if (!on_gpu) shape = {.heads = 2, .kv_heads = 1, .head_dim = 64, .windows = {0}};
  for (const bool fp8 : {false, true}) {
    if (fp8) shape.fp8_scales = {{0.03F, 0.02F}};
    CheckEveryKindOfRow(device, shape, on_gpu ? 9000 : 600, 333, /*gated=*/true);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
