#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "outrider/types.h"

namespace outrider {

// One row of a pass.
//
// A request's KV entries are numbered from 0 through its pages. A row sees the entries below
// `block_start`, and entry block_start + i for each bit i of `mask`. It treats those as one gapless
// sequence, so a node of a tree gets the very result that its path would get as plain text.
struct Row {
  // For the rotary embedding.
  int32_t position = 0;
  // Where its own key and value go.
  int32_t entry = 0;
  int32_t block_start = 0;
  uint64_t mask = 0;
};

// A row of plain text, which sees itself and all before it.
constexpr Row CausalRow(int position) { return {position, position, position + 1, 0}; }

// For rows that belong to no running request, as those of a warm-up do.
inline constexpr int32_t kNoSlot = -1;

// The part of a RaggedRows that belongs to one request.
struct RowGroup {
  int32_t first_row = 0;
  int32_t row_count = 0;
  int32_t first_page = 0;
  int32_t page_count = 0;
  // Its request's, below PassLimits::requests, or kNoSlot. For a recurrent model it is the number
  // of its state instead, which may be one of ModelOptions::spare_states.
  int32_t slot = kNoSlot;

  // The rest matters only to a model that keeps a recurrent state. See
  // ModelShape::recurrent_layers.

  // The state that its first row follows, which others may read too if none writes it. A row at
  // position 0 follows zeros, as does one with kNoSlot here.
  int32_t source_state = kNoSlot;
  // Its last rows, which enter `slot`'s state only if the engine accepts them. A row with a mask
  // must be one of them. If they are all of its rows and none is kept, that state stays as it was.
  int32_t tentative_rows = 0;
};

// Asks that a group's recurrent state be stored in another too, when it has taken in `length`
// tokens: in Forward, or for a tentative row, once it is accepted. If no row that stands ends
// there, nothing is stored. No group of the same pass may read or write `state`.
struct StateCopy {
  int32_t group = 0;
  int32_t length = 0;
  int32_t state = 0;
};

// The rows of several requests, with no padding between them. Flat and copyable.
struct RaggedRows {
  std::vector<Row> rows;
  std::vector<RowGroup> groups;
  std::vector<PageId> pages;
  // Ordered by group, and then by length.
  std::vector<StateCopy> state_copies;
  // Optional, for trees that grow on the device: device memory with a mask for each row, which is
  // read when the queue gets there. It is ignored unless it has as many bits as the row's own,
  // and none above them.
  const uint64_t* device_masks = nullptr;

  int Size() const { return static_cast<int>(rows.size()); }
  void Clear() {
    rows.clear();
    groups.clear();
    pages.clear();
    state_copies.clear();
    device_masks = nullptr;
  }
  // Starts a request, whose pages must cover every entry that its rows write or see.
  void BeginGroup(std::span<const PageId> request_pages, int slot = kNoSlot) {
    groups.push_back({Size(), 0, static_cast<int32_t>(pages.size()),
                      static_cast<int32_t>(request_pages.size()), slot, slot});
    pages.insert(pages.end(), request_pages.begin(), request_pages.end());
  }
  void Add(const Row& row) {
    rows.push_back(row);
    ++groups.back().row_count;
  }
};

// Where a request's KV entry lies in the pool, counted in tokens.
constexpr int32_t PoolIndex(std::span<const PageId> pages, int entry) {
  return pages[entry / kPageTokens] * kPageTokens + entry % kPageTokens;
}

// A copy of one token's key and value, between pool indexes.
struct KvMove {
  int32_t from = 0;
  int32_t to = 0;
};

// The most that one pass may hold.
struct PassLimits {
  int rows = 0;
  // Of those, the rows that may ask for logits. As many may be tentative.
  int logit_rows = 0;
  int requests = 0;
  // KV entries of one request.
  int context = 0;
};

}  // namespace outrider
