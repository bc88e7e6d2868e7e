#include "runtime/network/recurrent_states.h"

#include <algorithm>
#include <cstring>

#include "core/internal/operations.h"

namespace outrider::nn {
namespace {

int64_t StateStride(const RecurrentStates::Size& size) {
  return int64_t{size.layers} * size.shape.StateBytes();
}

int64_t LogStride(const RecurrentStates::Size& size) {
  return int64_t{size.layers} * size.shape.LoggedBytes();
}

// Pads the list to `count` with entries that ask for nothing.
template <typename T>
void WriteList(const std::vector<T>& list, size_t count, std::byte* to) {
  const T idle = {};
  std::ranges::copy(std::as_bytes(std::span(list)), to);
  for (size_t i = list.size(); i < count; ++i) std::memcpy(to + i * sizeof(T), &idle, sizeof(T));
}

}  // namespace

RecurrentStates::Lists::Lists(const Size& size, int row_count, int track_count)
    : rows(row_count),
      tracks(track_count),
      tracks_at(rows * sizeof(DeltaRow)),
      stores_at(tracks_at + tracks * sizeof(DeltaTrack)),
      chunks_at(stores_at + (size.limits.requests + size.spare_states) * sizeof(DeltaStore)) {}

size_t RecurrentStates::Lists::MostBytes(const PassLimits& limits) const {
  return chunks_at + StatePlanner::MostChunks(limits) * sizeof(DeltaChunk);
}

RecurrentStates::Lists RecurrentStates::ListsOfBucket(const Size& size, int bucket) {
  return {size, bucket, std::min(bucket, size.limits.requests)};
}

MemoryNeeds RecurrentStates::Needs(const Size& size, const DeviceSizes& sizes) {
  const int rows = sizes.RowBucket(size.limits.rows);
  const int64_t entries = size.spare_states * StateStride(size) +
                          size.limits.logit_rows * LogStride(size) +
                          int64_t{rows} * size.shape.RecordBytes();
  return {.workspace_bytes = entries + ListsOfBucket(size, rows).MostBytes(size.limits),
          .bytes_per_slot = static_cast<size_t>(StateStride(size))};
}

RecurrentStates::RecurrentStates(Device& device, const Size& size)
    : device_(device),
      size_(size),
      planner_(size.limits, size.spare_states),
      states_(device, (size.limits.requests + size.spare_states) * StateStride(size)),
      log_(device, size.limits.logit_rows * LogStride(size)),
      records_(device, int64_t{device.RowBucket(size.limits.rows)} * size.shape.RecordBytes()),
      lists_(device,
             ListsOfBucket(size, device.RowBucket(size.limits.rows)).MostBytes(size.limits)),
      host_lists_(lists_.Size()) {}

void RecurrentStates::Prepare(const RaggedRows& rows) {
  Upload(planner_.PlanPass(rows), ListsOfBucket(size_, device_.RowBucket(rows.Size())));
}

void RecurrentStates::Run(int layer, const Matrix& projected, DeltaRuleArgs args) {
  const DeltaShape& shape = size_.shape;
  args.scan = ScanOf(ListsOfBucket(size_, projected.rows), layer);
  args.scan.records = {records_.Data(), shape.RecordBytes()};
  args.scan.channels = {static_cast<std::byte*>(projected.data),
                        projected.stride * shape.ElementBytes()};
  args.rows = reinterpret_cast<const DeltaRow*>(lists_.Data());
  args.log = Log(layer);
  args.z = projected.Columns(shape.Channels(), shape.ValueWidth());
  InternalOps(device_).DeltaRule(args);
}

void RecurrentStates::Accept(const RaggedRows& rows, std::span<const int32_t> kept) {
  const StateWork& work = planner_.PlanReplay(rows, kept);
  if (work.tracks.empty()) return;
  const Lists lists(size_, 0, static_cast<int>(work.tracks.size()));
  Upload(work, lists);
  DeltaScanArgs scan = ScanOf(lists, 0);
  scan.records = Log(0);
  scan.channels = Log(0).From(size_.shape.QueriesAt());
  InternalOps(device_).ReplayDeltaRule(scan, size_.layers);
}

void RecurrentStates::Upload(const StateWork& work, const Lists& lists) {
  std::byte* to = host_lists_.data();
  WriteList(work.rows, lists.rows, to);
  WriteList(work.tracks, lists.tracks, to + lists.tracks_at);
  WriteList(work.stores, 0, to + lists.stores_at);
  WriteList(work.chunks, 0, to + lists.chunks_at);
  lists_.Upload({to, lists.chunks_at + work.chunks.size() * sizeof(DeltaChunk)});
}

DeltaScanArgs RecurrentStates::ScanOf(const Lists& lists, int layer) const {
  const std::byte* data = lists_.Data();
  return {
      .shape = size_.shape,
      .tracks = reinterpret_cast<const DeltaTrack*>(data + lists.tracks_at),
      .track_count = lists.tracks,
      .chunks = reinterpret_cast<const DeltaChunk*>(data + lists.chunks_at),
      .stores = reinterpret_cast<const DeltaStore*>(data + lists.stores_at),
      .states = {states_.Data() + int64_t{layer} * size_.shape.StateBytes(), StateStride(size_)}};
}

ByteRows RecurrentStates::Log(int layer) const {
  if (log_.Data() == nullptr) return {};
  return {log_.Data() + int64_t{layer} * size_.shape.LoggedBytes(), LogStride(size_)};
}

}  // namespace outrider::nn
