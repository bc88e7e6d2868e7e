// The gated delta rule as both devices take it: its memory, its lists of work and its arguments.
// Plain data.
//
// Each row first becomes a record, independently of the others. A scan then takes a state through
// a list of chunks of records. It is the same scan for prompts, decoding, drafts and replays.
//
// Chunks begin at the multiples of kChunkRows among a text's positions. A state's matrices take in
// only whole chunks, and it keeps the records of the open one, which each pass computes again. So a
// row's arithmetic does not depend on where passes end.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "outrider/matrix.h"

namespace outrider {

// The widest head. Keys and queries are padded to it with zeros.
inline constexpr int kDeltaHead = 128;
// A state's columns are independent of each other, and lie in tiles of this many.
inline constexpr int kTileColumns = 16;
inline constexpr int kTileFloats = kDeltaHead * kTileColumns;
inline constexpr int kChunkRows = 8;
inline constexpr int kMostOpenRows = kChunkRows - 1;
// The earlier rows that the convolution can reach.
inline constexpr int kWindowRows = 3;
// Added to the sum of a key's or a query's squares.
inline constexpr float kUnitEpsilon = 1e-6F;

// Of one row and value head, in the 16 bytes that a GPU copies at a time.
struct alignas(16) DeltaGates {
  float decay;
  float rate;
};

OUTRIDER_HOST_DEVICE inline float RateOf(float b) { return 1 / (1 + expf(-b)); }
OUTRIDER_HOST_DEVICE inline float DecayOf(float a, float decay_log) {
  return expf(-expf(decay_log) * (a > 20 ? a : log1pf(expf(a))));
}

// One rank's part of a layer. Offsets and sizes are in bytes.
struct DeltaShape {
  constexpr int Sharing() const { return value_heads / key_heads; }
  constexpr int KeyWidth() const { return key_heads * key_dim; }
  constexpr int ValueWidth() const { return value_heads * value_dim; }
  // What is convolved: [queries ‖ keys ‖ values].
  constexpr int Channels() const { return 2 * KeyWidth() + ValueWidth(); }
  constexpr int ChannelBytes() const { return Channels() * ElementBytes(); }
  constexpr int ElementBytes() const { return type == DType::kFloat32 ? 4 : 2; }
  constexpr int HeadTiles() const { return CeilDiv(value_dim, kTileColumns); }

  // A state is float32 tiles, whose inside is the device's own, and then its tail. That is its
  // window (the channels of its last rows, the newest first) and the open chunk's records.
  constexpr int WindowAt() const { return value_heads * HeadTiles() * kTileFloats * 4; }
  constexpr int OpenRowAt(int place) const {
    return WindowAt() + kWindowRows * ChannelBytes() + place * QueriesAt();
  }
  constexpr int StateBytes() const { return OpenRowAt(kMostOpenRows); }

  // A record is float32 keys, DeltaGates, values and float32 queries. In the log of tentative rows,
  // the channels take the place of the queries, and a state's records have neither.
  constexpr int GatesAt() const { return key_heads * kDeltaHead * 4; }
  constexpr int ValuesAt() const { return GatesAt() + value_heads * int{sizeof(DeltaGates)}; }
  constexpr int QueriesAt() const { return ValuesAt() + ValueWidth() * ElementBytes(); }
  constexpr int RecordBytes() const { return QueriesAt() + GatesAt(); }
  constexpr int LoggedBytes() const { return QueriesAt() + ChannelBytes(); }

  bool operator==(const DeltaShape&) const = default;

  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int taps = 0;
  // The activation type, which channels and values have.
  DType type = DType::kFloat32;
};

// For a state of zeros, or a row that is not logged.
inline constexpr int32_t kNowhere = -1;

// Some rows in a line, the newest first. ~i stands for row i of a stored window.
struct DeltaWindow {
  constexpr DeltaWindow After(int row) const { return {{row, rows[0], rows[1]}}; }

  int32_t rows[kWindowRows] = {~0, ~1, ~2};
};

struct DeltaRow {
  DeltaWindow before;
  // The state whose window that names.
  int32_t source = kNowhere;
  int32_t logged = kNowhere;
};

// In a place of a chunk, for a row's number: the record that the track's source has there, or none.
inline constexpr int32_t kStoredRow = -1;
inline constexpr int32_t kNoRow = -2;

// Each row with a number gets its result.
struct DeltaChunk {
  std::array<int32_t, kChunkRows> rows;
  // Whether it follows the track's base, and not the chunk before.
  bool restarts = false;
  // Whether the matrices take it in.
  bool folds = false;
};

struct DeltaStore {
  // Of the track's, the one before which the tiles are due. kNowhere if `state` has them already.
  int32_t chunk = 0;
  int32_t state = 0;
  DeltaWindow window;
  // kNoRow leaves a place as it is.
  std::array<int32_t, kMostOpenRows> open_rows;
};

// One request's work. Only its last store may be to a state that it reads. Tails are stored once
// every tile has been scanned.
struct DeltaTrack {
  int32_t source = kNowhere;
  int32_t base = kNowhere;
  int32_t first_chunk = 0;
  int32_t chunk_count = 0;
  int32_t first_store = 0;
  int32_t store_count = 0;
};

// Device memory with evenly spaced entries.
struct ByteRows {
  template <typename T>
  OUTRIDER_HOST_DEVICE T* At(int row, int offset = 0) const {
    return reinterpret_cast<T*>(data + row * stride + offset);
  }
  constexpr ByteRows From(int64_t offset) const { return {data + offset, stride}; }

  std::byte* data = nullptr;
  int64_t stride = 0;
};

struct DeltaScanArgs {
  // Row `row` of a DeltaWindow, or null for zeros.
  template <typename T>
  OUTRIDER_HOST_DEVICE const T* ChannelsOf(int row, int source) const {
    if (row >= 0) return channels.At<T>(row);
    if (source == kNowhere) return nullptr;
    return states.At<T>(source, shape.WindowAt() + ~row * shape.ChannelBytes());
  }

  // The record in a place of a chunk. Null stands for one that changes nothing.
  OUTRIDER_HOST_DEVICE const std::byte* RecordOf(int row, int place, int source) const {
    if (row >= 0) return records.At<std::byte>(row);
    if (row == kNoRow || source == kNowhere) return nullptr;
    return states.At<std::byte>(source, shape.OpenRowAt(place));
  }

  // In a replay, the same work for a later layer.
  constexpr DeltaScanArgs OfLayer(int layer) const {
    DeltaScanArgs later = *this;
    later.states = states.From(int64_t{layer} * shape.StateBytes());
    later.records = records.From(int64_t{layer} * shape.LoggedBytes());
    later.channels = channels.From(int64_t{layer} * shape.LoggedBytes());
    return later;
  }

  DeltaShape shape;
  // Device memory, uploaded before the call. Tracks with no chunks are last.
  const DeltaTrack* tracks = nullptr;
  int track_count = 0;
  const DeltaChunk* chunks = nullptr;
  const DeltaStore* stores = nullptr;
  ByteRows states;
  ByteRows records;
  ByteRows channels;
};

// One layer's pass, between its products.
struct DeltaRuleArgs {
  // Its records are scratch memory, whose padding stays zero.
  DeltaScanArgs scan;
  // Device memory, one for each row of the matrices.
  const DeltaRow* rows = nullptr;
  ByteRows log;
  // The block's input, and in_proj_a's rows followed by in_proj_b's.
  Matrix hidden;
  Matrix gate_weights;
  // Device memory: [channels, taps], two with one for each value head, and one of value_dim.
  const float* convolution = nullptr;
  const float* decay_logs = nullptr;
  const float* decay_biases = nullptr;
  const float* norm = nullptr;
  float norm_epsilon = 0;
  // out = norm(result) × silu(z), by head.
  Matrix z;
  Matrix out;
};

}  // namespace outrider
