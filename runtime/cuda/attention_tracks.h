// Deals attention's narrow work out evenly, cutting what would hold the rest up.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/cuda/attention_plan.h"

namespace outrider {

// The work of some whole rows.
struct TrackPiece {
  AttentionWork work;
  int row_count = 0;
  // The tiles that its queries fill, which is more than 1 only for a row with many heads.
  int query_tiles = 1;
  // A tree's branch follows the trunk that its rows share with others, and is never cut.
  bool is_branch = false;
  int track = 0;
};

// Gives each piece a track, and returns them with the parts of each in the order of their keys.
// Cuts add at most `spare_partials`, and at most two pieces for each track.
std::vector<TrackPiece> DealToTracks(const std::vector<TrackPiece>& pieces, int tracks,
                                     int key_tile, KeySegments segments, int64_t spare_partials);

}  // namespace outrider
