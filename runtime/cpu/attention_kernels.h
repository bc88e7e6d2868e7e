// Attention for one row, on the calling thread.
//
// The keys that a row sees are cut into segments, counted from the first of them. Each segment has
// its own softmax, so that any thread may compute it, and the segments are then joined in order. A
// score is one chain of multiply-adds over a head and a result one chain over the keys, so neither
// depends on where a key is stored.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "outrider/types.h"

namespace outrider::cpu {

inline constexpr int kSegmentKeys = 64;
// A segment may start inside a page, and a mask may spread its keys over a whole block.
inline constexpr int kMaxSegmentPages = PagesFor(kSegmentKeys + kMaxDraftNodes) + 1;
// Elements that must be readable after the last page, for instruction sets with no masked load.
inline constexpr size_t kPoolSlack = 64;

// One KV head's part of a page: keys as [head_dim][kPageTokens], then values as
// [kPageTokens][head_dim].
struct SeenPage {
  // Floats, or E4M3 codes.
  const void* data;
  // Bit i is set if the segment holds the page's token i.
  uint32_t tokens;
  // Elements from `data` to a page that is needed soon, which is prefetched as this one is read.
  ptrdiff_t ahead;
};

// Floats in one head's result for one segment: the weighted sum of values, then the highest score
// and the sum of the weights, which are relative to that score.
constexpr size_t PartialFloats(size_t head_dim) { return head_dim + 2; }

struct Segment {
  // Together they hold 1 to kSegmentKeys tokens.
  std::span<const SeenPage> pages;
  bool fp8 = false;
  size_t head_dim = 0;
  float scale = 0;
  // The query heads that share the KV head, `query_stride` floats apart, and as many partial
  // results.
  size_t heads = 0;
  const float* queries = nullptr;
  size_t query_stride = 0;
  float* partials = nullptr;
};

void AttendToSegment(const Segment& segment);

// Writes one head's result times `value_scale`, from `count` partial results that lie `stride`
// floats apart. `sink` is one more score, with no value.
void JoinSegments(const float* partials, size_t count, size_t stride, size_t head_dim,
                  float value_scale, float sink, float* out);

}  // namespace outrider::cpu
