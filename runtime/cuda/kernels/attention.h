// The kernels of paged attention, for heads of 64, 128, 256 or 512 elements. All pointers are
// device memory.
#pragma once

#include <cstdint>

#include "kernel_parts/queue.h"
#include "outrider/attention.h"
#include "outrider/matrix.h"
#include "runtime/cuda/attention_plan.h"
#include "runtime/kv_placement.h"

namespace outrider {

// One layer's KV. Its share of a page is laid out as [KV head][key or value][token][element].
struct KvLayer {
  KvPlace place;
  // A line is one key or one value. These count them to the layer's end, and to the next page.
  int lines;
  int page_lines;
  int kv_heads;
  int head_dim;
  // Or else 16-bit.
  bool is_fp8;

  // Of a head's first key in a page of the pool.
  OUTRIDER_HOST_DEVICE int FirstLine(PageId pool_page, int kv_head) const {
    return pool_page * page_lines + kv_head * 2 * kPageTokens;
  }
  OUTRIDER_HOST_DEVICE int64_t KeyLine(int pool_index, int kv_head) const {
    return FirstLine(place.Find(pool_index / kPageTokens), kv_head) + pool_index % kPageTokens;
  }
  // In elements, from a key to its value.
  OUTRIDER_HOST_DEVICE int ValueOffset() const { return kPageTokens * head_dim; }
  size_t LineBytes() const { return head_dim * (is_fp8 ? sizeof(uint8_t) : sizeof(uint16_t)); }
  size_t PageBytes() const { return LineBytes() * FirstLine(0, kv_heads); }
};

// The pairs of a head's elements that each lane of a warp stores.
constexpr int LanePairs(int head_dim) { return head_dim / 64; }

struct StoreArgs {
  Matrix qkv;
  QkvAdjustment adjustment;
  KvLayer kv;
  int heads;
  // Elements from one query to the next: twice a head's if each is followed by its gate.
  int query_stride;
  const AttentionRow* rows;
  const float* frequencies;
  // How many there are: a multiple of LanePairs.
  int pairs;
  float rope_scale;
  KvScales scales;
};

struct AttendArgs {
  Matrix queries;
  Matrix out;
  KvLayer kv;
  int heads;
  // As in StoreArgs.
  int query_stride;
  // 0 means none.
  int window;
  // Optional, one for each head.
  const float* sinks;
  const AttentionRow* rows;
  // The narrow work and then the wide. So that one upload carries all, an entry before them has the
  // index of the wide work as its first_query, and the number as its query_count.
  const AttentionWork* work;
  const PageId* pages;
  float* partials;
  float* kept_sums;
  // Queries meet FP8 keys as float16, times this power of two from the keys' scale. What that
  // type's range costs a score is then the same tiny amount for every scale.
  float query_scale;
  // The scale of the scores and the rest of the keys', times log2(e): the softmax takes powers
  // of 2.
  float log2_scale;
  float value_scale;
};

// Gives work that has a path the mask of its row, which has `row_queries` queries.
void LaunchSetPaths(const CudaQueue& queue, AttentionWork* work, int count, const uint64_t* masks,
                    int row_queries);
void LaunchStore(const CudaQueue& queue, const StoreArgs& args);
// For layers like `kv`, at each of `places`.
void LaunchMoveKv(const CudaQueue& queue, const KvLayer& kv, const KvPlace* places, int layers,
                  const KvMove* moves, int count);
void LaunchClearPage(const CudaQueue& queue, const KvLayer& kv, const KvPlace* places, int layers,
                     PageId page);
// As InternalOperations::ClearPages.
void LaunchClearPages(const CudaQueue& queue, std::byte* pool, size_t page_bytes,
                      const PageId* pages, int count);

// How attention runs on this GPU.
struct AttendSetup {
  AttentionBlocks blocks;
  // Tiles of keys or of values in shared memory.
  int stages;
};

// Throws Error if the GPU cannot run such heads.
AttendSetup SetUpAttend(const CudaQueue& queue, DType type, const KvLayer& kv);
void LaunchAttend(const CudaQueue& queue, const AttendArgs& args, const AttendSetup& setup);
// The parts of those for wide work. The first returns AttentionBlocks::wide.
int SetUpWideAttend(const CudaQueue& queue, DType type, const KvLayer& kv);
void LaunchWideAttend(const CudaQueue& queue, const AttendArgs& args, int blocks);

}  // namespace outrider
