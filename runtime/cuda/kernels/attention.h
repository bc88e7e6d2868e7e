// The kernels of paged attention, for heads of 64 or 128 elements. All pointers are device memory.
#pragma once

#include <cstdint>

#include "kernel_parts/queue.h"
#include "outrider/attention.h"
#include "outrider/matrix.h"
#include "runtime/cuda/attention_plan.h"

namespace outrider {

// One layer's KV, 16-bit, laid out as [page][KV head][key or value][token][element].
struct KvLayer {
  void* data;
  int kv_heads;
  int head_dim;

  // Where a key starts, in elements. Its value follows after ValueOffset.
  OUTRIDER_HOST_DEVICE int64_t KeyOffset(int pool_index, int kv_head) const {
    const int64_t block = int64_t{pool_index / kPageTokens} * kv_heads + kv_head;
    return (block * 2 * kPageTokens + pool_index % kPageTokens) * head_dim;
  }
  OUTRIDER_HOST_DEVICE int ValueOffset() const { return kPageTokens * head_dim; }
};

struct StoreArgs {
  Matrix qkv;
  QkvAdjustment adjustment;
  KvLayer kv;
  int heads;
  const AttentionRow* rows;
  const float* frequencies;
  float rope_scale;
};

struct AttendArgs {
  Matrix queries;
  Matrix out;
  KvLayer kv;
  int heads;
  // 0 means none.
  int window;
  const AttentionRow* rows;
  // Preceded by one entry whose query_count is their number, so that one upload carries both.
  const AttentionWork* work;
  const PageId* pages;
  float* partials;
  // The scores' scale times log2(e), since the softmax takes powers of 2.
  float log2_scale;
};

// Gives work that has a path the mask of its row, which has `row_queries` queries.
void LaunchSetPaths(const CudaQueue& queue, AttentionWork* work, int count, const uint64_t* masks,
                    int row_queries);
void LaunchStore(const CudaQueue& queue, const StoreArgs& args);
// `first` is layer 0, and each later layer lies `layer_elements` on.
void LaunchMoveKv(const CudaQueue& queue, const KvLayer& first, int layers, int64_t layer_elements,
                  const KvMove* moves, int count);

// How attention runs on this GPU.
struct AttendSetup {
  // How many run at once.
  int blocks;
  // Tiles of KV in shared memory: 2 or 3.
  int stages;
};

AttendSetup SetUpAttend(const CudaQueue& queue, DType type, int head_dim);
void LaunchAttend(const CudaQueue& queue, const AttendArgs& args, const AttendSetup& setup);

}  // namespace outrider
