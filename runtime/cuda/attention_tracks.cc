#include "runtime/cuda/attention_tracks.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

namespace outrider {
namespace {

// Starting on a piece takes about as long as this many keys.
constexpr int kStartKeys = 64;

// The longest piece goes to the track with the least, which takes as much of it as fills its share.
class Dealer {
 public:
  Dealer(const std::vector<TrackPiece>& pieces, int tracks, int key_tile, KeySegments segments)
      : pieces_(pieces), tracks_(tracks), key_tile_(key_tile), segments_(segments) {
    for (const TrackPiece& piece : pieces) share_ += Cost(piece);
    share_ = share_ / tracks + kStartKeys;
  }

  std::vector<TrackPiece> Deal(int64_t spare_partials) {
    // A cut within a span costs a partial for each later segment of it. Where room is short, cuts
    // move further and further to meet the end of a span.
    for (int64_t reach = std::max<int64_t>(2 * Leeway(), segments_.Longest() / 2);; reach *= 2) {
      if (TryDealing(reach, spare_partials) || reach >= kKeySpan) return std::move(dealt_);
    }
  }

 private:
  int64_t Cost(const TrackPiece& piece) const {
    const int keys = CeilDiv(piece.work.key_end - piece.work.key_begin, key_tile_) * key_tile_;
    // A branch has few queries, and its keys are in the cache.
    return int64_t{piece.query_tiles} * (kStartKeys + keys) / (piece.is_branch ? 2 : 1);
  }
  int64_t Leeway() const { return share_ / 32; }

  // Returns the piece's end if it stays whole.
  int FindCut(const TrackPiece& piece, int64_t room, int64_t reach) const {
    const AttentionWork& work = piece.work;
    if (piece.is_branch || Cost(piece) <= room + Leeway()) return work.key_end;
    const auto keys = static_cast<int>(std::max<int64_t>(room / piece.query_tiles - kStartKeys, 1));
    // Mostly rounded up, so that little is left over for the last tracks.
    const int wanted = work.key_begin + keys;
    const int cut = std::max(segments_.Begin(wanted + segments_.Length(wanted) * 3 / 4),
                             segments_.End(work.key_begin));
    const int span_end =
        std::max((cut + kKeySpan / 2) / kKeySpan, work.key_begin / kKeySpan + 1) * kKeySpan;
    return std::min(std::abs(span_end - cut) <= reach ? span_end : cut, work.key_end);
  }

  // Returns false if a piece stayed whole for lack of partials.
  bool TryDealing(int64_t reach, int64_t spare_partials) {
    using Load = std::pair<int64_t, int>;
    std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
    for (int track = 0; track < tracks_; ++track) loads.emplace(0, track);
    const auto shorter = [this](const TrackPiece& a, const TrackPiece& b) {
      return Cost(a) < Cost(b);
    };
    std::priority_queue waiting(shorter, pieces_);
    dealt_.clear();
    bool had_room = true;
    for (int cuts = 0; !waiting.empty();) {
      TrackPiece& piece = dealt_.emplace_back(waiting.top());
      waiting.pop();
      const auto [load, track] = loads.top();
      loads.pop();
      const int cut = FindCut(piece, share_ - load, reach);
      if (cut < piece.work.key_end && cuts < 2 * tracks_) {
        if (const int64_t added = AddedPartials(piece, cut); added <= spare_partials) {
          spare_partials -= added;
          waiting.push(CutOff(piece, cut));
          ++cuts;
        } else {
          had_room = false;
        }
      }
      piece.track = track;
      loads.emplace(load + Cost(piece), track);
    }
    return had_room;
  }

  int64_t AddedPartials(const TrackPiece& piece, int cut) const {
    const AttentionWork& work = piece.work;
    const bool is_first = work.earlier_partials <= 0;
    const int before = work.earlier_partials < 0
                           ? 0
                           : PartialsOf(work.key_begin, work.key_end, is_first, segments_);
    const int after = PartialsOf(work.key_begin, cut, is_first, segments_) +
                      PartialsOf(cut, work.key_end, false, segments_);
    return int64_t{piece.row_count} * (after - before);
  }

  // Returns the keys from `cut` on.
  TrackPiece CutOff(TrackPiece& piece, int cut) const {
    AttentionWork& work = piece.work;
    work.earlier_partials = std::max(work.earlier_partials, 0);
    TrackPiece rest = piece;
    rest.work.key_begin = work.key_end = cut;
    rest.work.earlier_partials +=
        PartialsOf(work.key_begin, cut, work.earlier_partials == 0, segments_);
    return rest;
  }

  const std::vector<TrackPiece>& pieces_;
  int tracks_;
  int key_tile_;
  KeySegments segments_;
  int64_t share_ = 0;
  std::vector<TrackPiece> dealt_;
};

}  // namespace

std::vector<TrackPiece> DealToTracks(const std::vector<TrackPiece>& pieces, int tracks,
                                     int key_tile, KeySegments segments, int64_t spare_partials) {
  return Dealer(pieces, tracks, key_tile, segments).Deal(spare_partials);
}

}  // namespace outrider
