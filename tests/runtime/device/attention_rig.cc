#include "tests/runtime/device/attention_rig.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "kernel_parts/float_formats.h"
#include "outrider/operations.h"

namespace outrider::test {
namespace {

constexpr float kNormEpsilon = 1e-6F;
// No two elements of values are further apart.
constexpr double kWidestValues = 6;
// How far float32 may take a finished element from the exact one.
constexpr double kFinishingError = 4e-6;

AttentionShape ShapeOf(const AttentionCase& setup) {
  AttentionShape shape{
      setup.heads, setup.kv_heads, setup.head_dim, {{}, setup.rope_scale}, setup.windows};
  shape.scale = setup.scale;
  shape.fp8_scales = setup.fp8_scales;
  const int pairs = setup.pairs > 0 ? setup.pairs : setup.head_dim / 2;
  for (int i = 0; i < pairs; ++i) {
    shape.rope.frequencies.push_back(std::pow(10000.0, -1.0 * i / pairs));
  }
  return shape;
}

void Normalize(std::span<double> head, const std::vector<float>& weight) {
  const double squares = std::inner_product(head.begin(), head.end(), head.begin(), 0.0);
  const double rms = std::sqrt(squares / head.size() + kNormEpsilon);
  for (size_t i = 0; i < head.size(); ++i) head[i] *= weight[i] / rms;
}

void Rotate(std::span<double> head, const Rope& rope, int position) {
  const size_t half = rope.frequencies.size();
  for (size_t i = 0; i < half; ++i) {
    const double angle = static_cast<float>(position) * rope.frequencies[i];
    const double low = head[i] * rope.scale;
    const double high = head[half + i] * rope.scale;
    head[i] = low * std::cos(angle) - high * std::sin(angle);
    head[half + i] = high * std::cos(angle) + low * std::sin(angle);
  }
}

float GateBias(int column) { return static_cast<float>(column % 5 - 2) / 2; }

float ThroughFp8(double x, float scale) {
  return FromE4m3(ToE4m3(static_cast<float>(x / scale))) * scale;
}

struct HeadSlack {
  // The length of its vector of probabilities, to which the effect of independent rounding errors
  // is proportional.
  double sensitivity = 0;
  // The most that its result moves if FP8's near ties go the other way.
  double doubt = 0;
};

// Writes one head's result.
HeadSlack AttendWithHead(const AttentionShape& shape, int head, double sink,
                         std::span<const float> queries, const std::vector<const float*>& seen,
                         std::span<float> out) {
  const int first = head * shape.head_dim;
  const int key = shape.QueryWidth() + head / (shape.heads / shape.kv_heads) * shape.head_dim;
  const int value = key + shape.KvWidth();
  std::vector<double> sums(shape.head_dim);
  double total = std::exp(sink);
  double squares = 0;
  double doubt = 0;
  for (const float* qkv : seen) {
    double score = 0;
    for (int i = 0; i < shape.head_dim; ++i) score += double{queries[first + i]} * qkv[key + i];
    const double weight =
        std::exp(shape.scale > 0 ? score * shape.scale : score / std::sqrt(shape.head_dim));
    for (int i = 0; i < shape.head_dim; ++i) sums[i] += weight * qkv[value + i];
    total += weight;
    squares += weight * weight;
    if (shape.fp8_scales.empty()) continue;
    const float* doubts = qkv + shape.QkvWidth();
    for (int i = 0; i < shape.head_dim; ++i) {
      const double shift = std::abs(queries[first + i]) * doubts[key + i] * shape.Scale();
      doubt += weight * (std::expm1(shift) * kWidestValues + doubts[value + i]);
    }
  }
  for (int i = 0; i < shape.head_dim; ++i) out[first + i] = sums[i] / total;
  return {std::sqrt(squares) / total, doubt / total};
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const AttentionCase& setup) {
  return out << fmt::format(
             "{} heads, {} KV heads, head_dim {}, windows {}, rope scale {}{}{}{}{}{}{}",
             setup.heads, setup.kv_heads, setup.head_dim, fmt::join(setup.windows, "/"),
             setup.rope_scale, setup.bias ? ", bias" : "", setup.norm ? ", norm" : "",
             setup.counting ? ", counting keys" : "", setup.fp8_scales.empty() ? "" : ", FP8",
             setup.sinks ? ", sinks" : "", setup.gates ? ", gates" : "");
}

TestGroup TextRows(const std::vector<PageId>& pages, int begin, int end, int text) {
  TestGroup group{pages};
  for (int i = begin; i < end; ++i) group.rows.push_back({CausalRow(i), text + i});
  return group;
}

TestGroup TreeRows(const std::vector<PageId>& pages, int start, const std::vector<int>& parents,
                   const std::vector<int>& tokens) {
  TestGroup group{pages};
  for (int node = 0; node < std::ssize(parents); ++node) {
    const uint64_t mask = (node > 0 ? group.rows[parents[node]].row.mask : 0) | uint64_t{1} << node;
    group.rows.push_back(
        {{start + std::popcount(mask) - 1, start + node, start, mask}, tokens[node]});
  }
  return group;
}

AttentionRig::AttentionRig(Device& device, const AttentionCase& setup)
    : device_(device),
      setup_(setup),
      shape_(ShapeOf(setup)),
      free_pages_(kPages - 1),
      pool_(size_t{kPages} * kPageTokens) {
  const int rows = device.RowBucket(kMaxRows);
  attention_ = device.Ops().MakeAttention(shape_, {rows, rows, kMaxRequests, kContext}, kPages);
  const auto make = [&](std::vector<float>& host, int size, const DummyValues& values) {
    host = RandomMatrix(1, size, values).RoundedTo(device.ActivationType()).values;
    return device_vectors_.emplace_back(ToDevice(device, host)).Data();
  };
  if (setup.bias) {
    bias_ =
        RandomMatrix(1, shape_.QkvWidth(), {1, 0, 0.5F}).RoundedTo(device.ActivationType()).values;
    adjustment_.bias =
        device_vectors_.emplace_back(ToDevice(device, WithGates(bias_, GateBias))).Data();
  }
  if (setup.norm) {
    adjustment_.query_norm = make(query_norm_, shape_.head_dim, {2, 1.5F, 0.5F});
    adjustment_.key_norm = make(key_norm_, shape_.head_dim, {3, 1, 0.5F});
    adjustment_.norm_epsilon = kNormEpsilon;
  }
  if (setup.sinks) device_sinks_ = make(sinks_, shape_.heads, {4, 3, 4});
  std::iota(free_pages_.begin(), free_pages_.end(), kNullPage + 1);
  // The pool's last page is taken first.
  std::shuffle(free_pages_.begin(), free_pages_.end() - 1, std::mt19937(1));
}

AttentionRig::~AttentionRig() { device_.Forget(this); }

std::vector<PageId> AttentionRig::TakePages(int tokens) {
  BOOST_TEST_REQUIRE(PagesFor(tokens) <= std::ssize(free_pages_));
  std::vector<PageId> pages(free_pages_.rbegin(), free_pages_.rbegin() + PagesFor(tokens));
  free_pages_.resize(free_pages_.size() - pages.size());
  return pages;
}

void AttentionRig::Fill(const TestGroup& group) {
  for (auto row = group.rows.begin(); row != group.rows.end();) {
    const auto end = row + std::min<ptrdiff_t>(kMaxRows, group.rows.end() - row);
    Queue(Begin({{group.pages, {row, end}}}), /*attend=*/false);
    row = end;
  }
}

void AttentionRig::Poison(const std::vector<PageId>& pages, int begin, int end) {
  TestGroup group = TextRows(pages, begin, end);
  for (TestRow& row : group.rows) row.token = kNanToken;
  Fill(group);
}

void AttentionRig::Move(const std::vector<KvMove>& moves) {
  attention_->Move(moves);
  for (const KvMove& move : moves) pool_[move.to] = pool_[move.from];
}

HostMatrix AttentionRig::Run(const TestPass& pass) {
  const auto& buffers = Begin(pass);
  Queue(buffers, /*attend=*/true);
  return Results(buffers);
}

HostMatrix AttentionRig::RunAndCheck(const TestPass& pass) {
  HostMatrix results = Run(pass);
  for (int layer = 0; layer < Layers(); ++layer) {
    CheckLayer(layer, pass, buffers_.at(device_.RowBucket(pass_rows_))[layer]);
  }
  return results;
}

HostMatrix AttentionRig::Replay(const TestPass& pass) {
  const auto& buffers = Begin(pass);
  device_.Replay({this, static_cast<uint64_t>(device_.RowBucket(pass_rows_))},
                 [&] { Queue(buffers, /*attend=*/true); });
  return Results(buffers);
}

std::vector<float> AttentionRig::Projection(int layer, int token) const {
  std::vector<float> qkv(shape_.QkvWidth(), token == kNanToken ? NAN : 0);
  if (token == kNanToken) return qkv;
  const DummyValues random{RandomBits(layer, token), 0, 2};
  const int first_value = shape_.QueryWidth() + shape_.KvWidth();
  const int first_random = setup_.counting ? shape_.QueryWidth() : 0;
  const int end_random = setup_.counting ? first_value : shape_.QkvWidth();
  for (int i = first_random; i < end_random; ++i) {
    qkv[i] = RoundTo(device_.ActivationType(), random.At(i));
  }
  for (int head = 0; setup_.counting && head < shape_.kv_heads; ++head) {
    qkv[first_value + head * shape_.head_dim + (token + head + layer) % shape_.head_dim] = 1;
  }
  const int first_infinite = token == kInfiniteKeyToken ? shape_.QueryWidth() : first_value;
  for (int head = 0; token < kNanToken && head < shape_.kv_heads; ++head) {
    qkv[first_infinite + head * shape_.head_dim + 5] = INFINITY;
  }
  return qkv;
}

// In quarters, so that its sum with a bias is exact in any type.
float AttentionRig::Gate(int layer, int token, int column) const {
  return std::round(DummyValues{RandomBits(Layers() + layer, token), 0, 16}.At(column)) / 4;
}

std::vector<float> AttentionRig::WithGates(const std::vector<float>& qkv,
                                           const std::function<float(int)>& gate) const {
  std::vector<float> row;
  for (int first = 0; first < GateWidth(); first += shape_.head_dim) {
    row.insert(row.end(), &qkv[first], &qkv[first + shape_.head_dim]);
    for (int i = 0; i < shape_.head_dim; ++i) row.push_back(gate(first + i));
  }
  row.insert(row.end(), qkv.begin() + GateWidth(), qkv.end());
  return row;
}

std::vector<float> AttentionRig::Finished(int layer, const TestRow& row) const {
  std::vector<float> qkv = Projection(layer, row.token);
  std::vector<double> exact(qkv.begin(), qkv.end());
  for (size_t i = 0; i < bias_.size(); ++i) exact[i] += bias_[i];
  for (int index = 0; index < shape_.heads + shape_.kv_heads; ++index) {
    const auto head =
        std::span(exact).subspan(static_cast<size_t>(index) * shape_.head_dim, shape_.head_dim);
    if (setup_.norm) Normalize(head, index < shape_.heads ? query_norm_ : key_norm_);
    Rotate(head, shape_.rope, row.row.position);
  }
  for (size_t i = 0; i < qkv.size(); ++i) qkv[i] = RoundTo(device_.ActivationType(), exact[i]);
  if (shape_.fp8_scales.empty()) return qkv;
  qkv.resize(2 * exact.size());
  for (int i = shape_.QueryWidth(); i < shape_.QkvWidth(); ++i) {
    const KvScales& scales = shape_.fp8_scales[layer];
    const bool is_key = i < shape_.QueryWidth() + shape_.KvWidth();
    const float scale = is_key ? scales.key : scales.value;
    qkv[i] = ThroughFp8(exact[i], scale);
    // With no bias, a value reaches the division unchanged.
    const double error = is_key || setup_.bias ? kFinishingError : 0;
    qkv[exact.size() + i] =
        ThroughFp8(exact[i] + error, scale) - ThroughFp8(exact[i] - error, scale);
  }
  return qkv;
}

std::vector<AttentionRig::Buffers>& AttentionRig::Begin(const TestPass& pass) {
  RaggedRows batch;
  std::vector<HostMatrix> projections(Layers());
  for (const TestGroup& group : pass) {
    batch.BeginGroup(group.pages);
    for (const TestRow& row : group.rows) {
      const uint64_t mask = row.device_mask.value_or(row.row.mask);
      // A pass with too many rows gets this far before it is refused.
      if (std::cmp_less(batch.Size(), masks_.Size())) masks_.Upload({&mask, 1}, batch.Size());
      if (row.device_mask) batch.device_masks = masks_.Data();
      batch.Add(row.row);
      pool_[PoolIndex(group.pages, row.row.entry)] = {row};
      for (int layer = 0; layer < Layers(); ++layer) {
        projections[layer].AddRow(WithGates(Projection(layer, row.token), [&](int column) {
          return Gate(layer, row.token, column);
        }));
      }
    }
  }
  attention_->Prepare(batch);
  pass_rows_ = batch.Size();

  const int bucket = device_.RowBucket(pass_rows_);
  std::vector<Buffers>& buffers = buffers_[bucket];
  for (int layer = 0; layer < Layers(); ++layer) {
    if (layer == std::ssize(buffers)) {
      const DType type = device_.ActivationType();
      const Layout layout = layer == 0 ? Layout::kCompact : Layout::kStrided;
      buffers.push_back({{device_, type, bucket, shape_.QkvWidth() + GateWidth(), layout},
                         {device_, type, bucket, shape_.QueryWidth(), layout}});
    }
    while (projections[layer].rows < bucket)
      projections[layer].AddRow(std::vector<float>(projections[layer].columns, NAN));
    buffers[layer].qkv.Write(projections[layer]);
    buffers[layer].out.Write(HostMatrix(bucket, shape_.QueryWidth(), NAN));
  }
  return buffers;
}

void AttentionRig::Queue(const std::vector<Buffers>& buffers, bool attend) {
  for (int layer = 0; layer < Layers(); ++layer) {
    const Matrix& qkv = buffers[layer].qkv.View();
    attention_->Store(layer, qkv, adjustment_);
    if (!attend) continue;
    attention_->Attend(layer, qkv.Columns(0, shape_.QueryWidth() + GateWidth()),
                       buffers[layer].out.View(), device_sinks_);
  }
}

HostMatrix AttentionRig::Results(const std::vector<Buffers>& buffers) const {
  HostMatrix results(pass_rows_, Layers() * shape_.QueryWidth());
  for (int layer = 0; layer < Layers(); ++layer) {
    const HostMatrix out = buffers[layer].out.Read();
    for (int row = 0; row < pass_rows_; ++row) {
      std::ranges::copy(out[row], results[row].begin() + out.Offset(layer));
    }
  }
  return results;
}

std::vector<const float*> AttentionRig::SeenBy(int layer, const TestGroup& group, const Row& row) {
  std::vector<int> entries(row.block_start);
  std::iota(entries.begin(), entries.end(), 0);
  for (int bit = 0; bit < kMaxDraftNodes; ++bit) {
    if (row.mask >> bit & 1) entries.push_back(row.block_start + bit);
  }
  const int window = shape_.windows[layer];
  if (window > 0 && std::ssize(entries) > window)
    entries.erase(entries.begin(), entries.end() - window);

  std::vector<const float*> seen;
  for (const int entry : entries) {
    Stored& stored = pool_[PoolIndex(group.pages, entry)];
    std::vector<float>& finished = stored.finished[layer];
    if (finished.empty()) finished = Finished(layer, stored.row);
    seen.push_back(finished.data());
  }
  return seen;
}

void AttentionRig::CheckLayer(int layer, const TestPass& pass, const Buffers& buffers) {
  BOOST_TEST_INFO_SCOPE("layer " << layer);
  const int width = shape_.QueryWidth();
  const HostMatrix queries = buffers.qkv.Read().Block(0, pass_rows_, 0, width + GateWidth());
  HostMatrix expected_queries;
  HostMatrix expected(pass_rows_, width);
  std::vector<HeadSlack> slack;
  for (const TestGroup& group : pass) {
    for (const TestRow& row : group.rows) {
      const int index = expected_queries.rows;
      const std::vector<float> finished = Finished(layer, row);
      const auto gate = [&](int column) {
        return Gate(layer, row.token, column) + (setup_.bias ? GateBias(column) : 0);
      };
      const std::vector<float> with_gates = WithGates(finished, gate);
      expected_queries.AddRow(std::span(with_gates).first(queries.columns));
      const std::vector<const float*> seen = SeenBy(layer, group, row.row);
      for (int head = 0; head < shape_.heads; ++head) {
        const double sink = setup_.sinks ? sinks_[head] : -INFINITY;
        slack.push_back(AttendWithHead(shape_, head, sink, finished, seen, expected[index]));
      }
      for (int column = 0; column < GateWidth(); ++column)
        expected[index][column] /= 1 + std::exp(-gate(column));
    }
  }
  const double precision = Precision(device_.ActivationType());
  CheckClose("the finished queries", queries, expected_queries, {2 * precision, 8 * precision});
  const HostMatrix out = buffers.out.Read().Rows(0, pass_rows_);
  CheckElements("the result", out, expected, [&](int row, int column) {
    const HeadSlack& head = slack[row * shape_.heads + column / shape_.head_dim];
    const double noise = setup_.counting ? 0 : 16 * head.sensitivity;
    return Tolerance{3 * precision, noise * precision + head.doubt}.Allows(out[row][column],
                                                                           expected[row][column]);
  });
}

}  // namespace outrider::test
