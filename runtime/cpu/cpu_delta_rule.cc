#include "runtime/cpu/cpu_delta_rule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "runtime/cpu/delta_kernels.h"
#include "runtime/cpu/row_kernels.h"

namespace outrider::cpu {
namespace {

// Writes silu(convolution) of `count` channels of a row, at most kDeltaHead.
void ConvolveHead(const DeltaRuleArgs& args, int row, int first, int count, float* out) {
  const DeltaRow& plan = args.rows[row];
  const int taps = args.scan.shape.taps;
  std::array<float, kDeltaHead> sums = {};
  for (int tap = 0; tap < taps; ++tap) {
    const int age = taps - 1 - tap;
    const auto* in =
        args.scan.ChannelsOf<float>(age == 0 ? row : plan.before.rows[age - 1], plan.source);
    if (in == nullptr) continue;
    for (int i = 0; i < count; ++i)
      sums[i] += args.convolution[(first + i) * taps + tap] * in[first + i];
  }
  std::fill_n(out, count, 1.0F);
  GateBySilu(sums.data(), out, out, count);
}

void ScaleToLength(float* head, int count, float length) {
  const float squares = Dot(head, head, count);
  // An overflow must show, and dividing by it would give plausible zeros.
  const float scale = std::isinf(squares) ? NAN : length / std::sqrt(squares + kUnitEpsilon);
  ScaleAndAdd(head, scale, nullptr, head, count);
}

// The part of a row's record that belongs to one key head.
void MakeRecord(const DeltaRuleArgs& args, int row, int key_head) {
  const DeltaShape& shape = args.scan.shape;
  const ByteRows& records = args.scan.records;
  const int head_at = key_head * kDeltaHead;
  float* key = records.At<float>(row) + head_at;
  float* query = records.At<float>(row, shape.TailAt()) + head_at;
  ConvolveHead(args, row, key_head * shape.key_dim, shape.key_dim, query);
  ConvolveHead(args, row, shape.KeyWidth() + key_head * shape.key_dim, shape.key_dim, key);
  ScaleToLength(query, shape.key_dim, 1 / std::sqrt(static_cast<float>(shape.key_dim)));
  ScaleToLength(key, shape.key_dim, 1);
  const float overlap = Dot(key, query, shape.key_dim);

  const auto gate = [&](int output) {
    return Dot(args.gate_weights.Row<float>(output), args.hidden.Row<float>(row),
               args.hidden.columns);
  };
  for (int head = key_head * shape.Sharing(); head < (key_head + 1) * shape.Sharing(); ++head) {
    const int first = head * shape.value_dim;
    ConvolveHead(args, row, 2 * shape.KeyWidth() + first, shape.value_dim,
                 records.At<float>(row, shape.ValuesAt()) + first);
    records.At<DeltaGates>(row, shape.GatesAt())[head] = {
        DecayOf(gate(head) + args.decay_biases[head], args.decay_logs[head]),
        RateOf(gate(shape.value_heads + head)), overlap};
  }
}

void LogRow(const DeltaRuleArgs& args, int row) {
  const int logged = args.rows[row].logged;
  if (logged == kNowhere) return;
  const DeltaScanArgs& scan = args.scan;
  std::copy_n(scan.records.At<std::byte>(row), scan.shape.TailAt(), args.log.At<std::byte>(logged));
  std::copy_n(scan.channels.At<std::byte>(row), scan.shape.ChannelBytes(),
              args.log.At<std::byte>(logged, scan.shape.TailAt()));
}

// `out` is empty in a replay.
void ScanTile(const DeltaScanArgs& args, const DeltaTrack& track, int number, const Matrix& out) {
  const DeltaShape& shape = args.shape;
  const int head = number / shape.HeadTiles();
  const int within = number % shape.HeadTiles() * kTileColumns;
  const int column = head * shape.value_dim + within;
  const int columns = std::min(kTileColumns, shape.value_dim - within);
  const int key_at = head / shape.Sharing() * kDeltaHead;
  const int floats = shape.key_dim * kTileColumns;
  const int tile_at = number * kTileFloats;
  alignas(64) std::array<float, kTileFloats> tile;
  const auto load = [&](int state) {
    if (state == kNowhere) return static_cast<void>(std::fill_n(tile.begin(), floats, 0.0F));
    std::copy_n(args.states.At<float>(state) + tile_at, floats, tile.begin());
  };

  load(track.source);
  std::span<const DeltaStore> stores(args.stores + track.first_store, track.store_count);
  std::array<float, kTileColumns> values = {};
  std::array<float, kTileColumns> results = {};
  for (int index = 0; index < track.step_count; ++index) {
    const DeltaStep step = args.steps[track.first_step + index];
    const auto row = static_cast<int>(step & kStepRow);
    if ((step & kRestarts) != 0) load(track.base);
    std::copy_n(args.records.At<float>(row, shape.ValuesAt()) + column, columns, values.begin());
    StepTile({shape.key_dim, args.records.At<float>(row) + key_at,
              out.data != nullptr ? args.records.At<float>(row, shape.TailAt()) + key_at : nullptr,
              values.data(), results.data(),
              args.records.At<DeltaGates>(row, shape.GatesAt())[head], (step & kPeeks) == 0},
             tile.data());
    if (out.data != nullptr) std::copy_n(results.begin(), columns, out.Row<float>(row) + column);
    for (; !stores.empty() && stores.front().step == index; stores = stores.subspan(1)) {
      std::copy_n(tile.begin(), floats, args.states.At<float>(stores.front().state) + tile_at);
    }
  }
}

void StoreWindows(const DeltaScanArgs& args, const DeltaTrack& track) {
  const int channels = args.shape.Channels();
  for (const DeltaStore& store : std::span(args.stores + track.first_store, track.store_count)) {
    // The oldest first, since a window may shift in place.
    for (int age = kWindowRows - 1; age >= 0; --age) {
      auto* to = args.states.At<float>(store.state,
                                       args.shape.WindowAt() + age * args.shape.ChannelBytes());
      if (const auto* from = args.ChannelsOf<float>(store.window.rows[age], track.source)) {
        std::copy_n(from, channels, to);
      } else {
        std::fill_n(to, channels, 0.0F);
      }
    }
  }
}

void ScanTracks(Workers& workers, const DeltaScanArgs& args, int layers, const Matrix& out) {
  const auto tracks = std::span(args.tracks, args.track_count);
  const auto busy = std::ranges::find(tracks, 0, &DeltaTrack::step_count) - tracks.begin();
  int64_t steps = 0;
  for (const DeltaTrack& track : tracks) steps += track.step_count;
  // Each tile, and then the window. Tracks lie innermost, so that shares are of even length.
  const int tiles = args.shape.value_heads * args.shape.HeadTiles();
  const int64_t parts = int64_t{layers} * (tiles + 1);
  workers.ForEach({parts * busy, parts * steps * kTileFloats}, [&](int64_t item) {
    const DeltaScanArgs layer = args.OfLayer(static_cast<int>(item / busy / (tiles + 1)));
    const auto part = static_cast<int>(item / busy % (tiles + 1));
    if (part == tiles) return StoreWindows(layer, tracks[item % busy]);
    ScanTile(layer, tracks[item % busy], part, out);
  });
}

}  // namespace

void RunDeltaRule(Workers& workers, const DeltaRuleArgs& args) {
  const DeltaShape& shape = args.scan.shape;
  const int64_t rows = args.out.rows;
  const int64_t cost = rows * (8 * shape.Channels() + shape.value_heads * args.hidden.columns);
  workers.ForEach({rows * shape.key_heads, cost}, [&](int64_t item) {
    MakeRecord(args, static_cast<int>(item / shape.key_heads),
               static_cast<int>(item % shape.key_heads));
  });
  ScanTracks(workers, args.scan, 1, args.out);
  workers.ForEach({rows, rows * shape.Channels()}, [&](int row) {
    LogRow(args, row);
    auto* out = args.out.Row<float>(row);
    for (int first = 0; first < shape.ValueWidth(); first += shape.value_dim) {
      Normalize(out + first, args.norm, args.norm_epsilon, out + first, shape.value_dim);
    }
    GateBySilu(args.z.Row<float>(row), out, out, shape.ValueWidth());
  });
}

void RunDeltaReplay(Workers& workers, const DeltaScanArgs& args, int layers) {
  ScanTracks(workers, args, layers, {});
}

}  // namespace outrider::cpu
