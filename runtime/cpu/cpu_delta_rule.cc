#include "runtime/cpu/cpu_delta_rule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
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
  float* query = records.At<float>(row, shape.QueriesAt()) + head_at;
  ConvolveHead(args, row, key_head * shape.key_dim, shape.key_dim, query);
  ConvolveHead(args, row, shape.KeyWidth() + key_head * shape.key_dim, shape.key_dim, key);
  ScaleToLength(query, shape.key_dim, 1 / std::sqrt(static_cast<float>(shape.key_dim)));
  ScaleToLength(key, shape.key_dim, 1);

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
        RateOf(gate(shape.value_heads + head))};
  }
}

void LogRow(const DeltaRuleArgs& args, int row) {
  const int logged = args.rows[row].logged;
  if (logged == kNowhere) return;
  const DeltaScanArgs& scan = args.scan;
  std::copy_n(scan.records.At<std::byte>(row), scan.shape.QueriesAt(),
              args.log.At<std::byte>(logged));
  std::copy_n(scan.channels.At<std::byte>(row), scan.shape.ChannelBytes(),
              args.log.At<std::byte>(logged, scan.shape.QueriesAt()));
}

// One tile of a state, on its way through a track. `out` is empty in a replay.
class TileScan {
 public:
  TileScan(const DeltaScanArgs& args, const DeltaTrack& track, int number, const Matrix& out)
      : args_(args), track_(track), number_(number), out_(out) {}

  void Run() {
    Load(track_.source);
    std::span<const DeltaStore> stores(args_.stores + track_.first_store, track_.store_count);
    for (int index = 0;; ++index) {
      for (; !stores.empty() && stores.front().chunk == index; stores = stores.subspan(1))
        std::copy_n(held_.begin(), Floats(), Stored(stores.front().state));
      if (index == track_.chunk_count) return;
      const DeltaChunk& chunk = args_.chunks[track_.first_chunk + index];
      if (chunk.restarts) Load(track_.base);
      // After the last chunk, only a store needs the tile.
      const bool keeps = !chunk.folds && (index + 1 < track_.chunk_count ||
                                          (!stores.empty() && stores.back().chunk != kNowhere));
      if (keeps) std::copy_n(held_.begin(), Floats(), spare_.begin());
      for (int place = 0; place < kChunkRows; ++place)
        Step(chunk.rows[place], place, keeps ? spare_ : held_);
    }
  }

 private:
  using Tile = std::array<float, kTileFloats>;

  int Floats() const { return args_.shape.key_dim * kTileColumns; }
  float* Stored(int state) const {
    return args_.states.At<float>(state) + ptrdiff_t{number_} * kTileFloats;
  }

  void Load(int state) {
    if (state == kNowhere) return held_.fill(0);
    std::copy_n(Stored(state), Floats(), held_.begin());
  }

  void Step(int row, int place, Tile& tile) const {
    const std::byte* record = args_.RecordOf(row, place, track_.source);
    if (record == nullptr) return;
    const DeltaShape& shape = args_.shape;
    const int head = number_ / shape.HeadTiles();
    const int within = number_ % shape.HeadTiles() * kTileColumns;
    const int column = head * shape.value_dim + within;
    const int columns = std::min(kTileColumns, shape.value_dim - within);
    const int key_at = head / shape.Sharing() * kDeltaHead;
    const auto part = [&](int offset) { return reinterpret_cast<const float*>(record + offset); };
    const bool has_result = row >= 0 && out_.data != nullptr;
    std::array<float, kTileColumns> values = {};
    std::array<float, kTileColumns> results = {};
    std::copy_n(part(shape.ValuesAt()) + column, columns, values.begin());
    StepTile({shape.key_dim, part(0) + key_at,
              has_result ? part(shape.QueriesAt()) + key_at : nullptr, values.data(),
              results.data(), reinterpret_cast<const DeltaGates*>(record + shape.GatesAt())[head]},
             tile.data());
    if (has_result) std::copy_n(results.begin(), columns, out_.Row<float>(row) + column);
  }

  alignas(64) Tile held_;
  Tile spare_;
  const DeltaScanArgs& args_;
  const DeltaTrack& track_;
  int number_;
  const Matrix& out_;
};

void CopyOrClear(const std::byte* from, int bytes, std::byte* to) {
  if (from == nullptr) return static_cast<void>(std::memset(to, 0, bytes));
  std::memcpy(to, from, bytes);
}

void StoreTails(const DeltaScanArgs& args, const DeltaTrack& track) {
  const DeltaShape& shape = args.shape;
  for (const DeltaStore& store : std::span(args.stores + track.first_store, track.store_count)) {
    const auto at = [&](int offset) { return args.states.At<std::byte>(store.state, offset); };
    // The oldest first, since a window may shift in place.
    for (int age = kWindowRows - 1; age >= 0; --age) {
      CopyOrClear(args.ChannelsOf<std::byte>(store.window.rows[age], track.source),
                  shape.ChannelBytes(), at(shape.WindowAt() + age * shape.ChannelBytes()));
    }
    for (int place = 0; place < kMostOpenRows; ++place) {
      if (store.open_rows[place] == kNoRow) continue;
      CopyOrClear(args.RecordOf(store.open_rows[place], place, track.source), shape.QueriesAt(),
                  at(shape.OpenRowAt(place)));
    }
  }
}

void ScanTracks(Workers& workers, const DeltaScanArgs& args, int layers, const Matrix& out) {
  const auto tracks = std::span(args.tracks, args.track_count);
  const auto busy = std::ranges::find(tracks, 0, &DeltaTrack::chunk_count) - tracks.begin();
  int64_t rows = 0;
  int64_t stores = 0;
  for (const DeltaTrack& track : tracks) {
    rows += int64_t{track.chunk_count} * kChunkRows;
    stores += track.store_count;
  }
  // Tracks lie innermost, so that shares are of even length.
  const int tiles = args.shape.value_heads * args.shape.HeadTiles();
  const int64_t parts = int64_t{layers} * tiles;
  workers.ForEach({parts * busy, parts * rows * kTileFloats}, [&](int64_t item) {
    TileScan(args.OfLayer(static_cast<int>(item / busy / tiles)), tracks[item % busy],
             static_cast<int>(item / busy % tiles), out)
        .Run();
  });
  workers.ForEach({layers * std::ssize(tracks), layers * stores * args.shape.ChannelBytes()},
                  [&](int64_t item) {
                    StoreTails(args.OfLayer(static_cast<int>(item % layers)),
                               tracks[item / layers]);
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
