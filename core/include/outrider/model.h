#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "outrider/matrix.h"
#include "outrider/model_shape.h"
#include "outrider/rows.h"

namespace outrider {

class PagedAttention;
namespace nn {
class KvCaches;
}

// The input of one pass. Flat and copyable.
struct ForwardBatch {
  RaggedRows layout;
  // A token for each row, or none if `device_tokens` is set.
  std::vector<TokenId> tokens;
  // Device memory with a token for each row, so that a pass can follow a sample with no wait.
  const TokenId* device_tokens = nullptr;
  // The rows that need logits.
  std::vector<int32_t> logit_rows;

  void Clear() {
    layout.Clear();
    tokens.clear();
    device_tokens = nullptr;
    logit_rows.clear();
  }
};

// Views of the model's own device memory, valid until its next Forward.
struct ForwardResult {
  // float32, a row for each of logit_rows, laid out as a DeviceMatrix. The caller may overwrite it.
  Matrix logits;
  // For each of ModelOptions::taps, the residual stream of every row. Only for reading.
  std::vector<Matrix> taps;
};

// The tap for what the output head reads: the last residual stream, after the final norm.
inline constexpr int kFinalStateTap = -1;

// For a target with sliding windows.
struct WindowOptions {
  // Whether layers with a window may keep their KV in WindowPages.
  bool gives_back = false;
  // What proposers keep for each token of the pool, which decides how large its pages should be.
  int64_t other_bytes_per_token = 0;
};

inline constexpr int kMostWindowParts = 15;

// Says which other pages of the pool hold what layers with a window keep of a page's tokens. Rows
// and moves name only `page`. A row may see it in such a layer only while it has them.
struct WindowPage {
  PageId page = kNullPage;
  // Whether all of them must first be zeroed, since they held something else.
  bool is_new = false;
  // The first MemoryNeeds::window_parts count. They are kNullPage once they are given back.
  std::array<PageId, kMostWindowParts> parts = {};
};

struct ModelOptions {
  PassLimits limits;
  // Pages in the pool, kNullPage included.
  int page_count = 0;
  // Tap j is the residual stream as it enters layer j, with no norm. j may equal the layer count,
  // or be kFinalStateTap.
  std::vector<int> taps;
  // Recurrent states besides those of the slots, numbered from PassLimits::requests on.
  int spare_states = 0;
  // For a proposer's model: CreateContext::kv_memory.
  std::byte* kv_memory = nullptr;
  WindowOptions windows = {};
};

// A transformer on a device, with its weights, buffers and KV. Calls queue work, and cannot be
// recorded by Device::Replay. A token that the embedding lacks is read as zeros.
class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelShape& Shape() const = 0;
  // Stores each row's KV and computes logits. A row's results are the same, bit for bit, in any
  // batch. Throws Error past the PassLimits.
  virtual ForwardResult Forward(const ForwardBatch& batch) = 0;
  // Tells it which rows of the last Forward, whose layout is `rows`, stand as their requests' text:
  // `kept`, in rising order. The KV of an accepted path then lies where plain text would have it,
  // and its tentative rows are in the recurrent state.
  virtual void Accept(const RaggedRows& rows, std::span<const int32_t> kept);
  virtual void MoveKv(std::span<const KvMove> moves) = 0;

  // For heads that borrow the target's embedding or output matrix. `tokens` is device memory.
  // No scale is applied.
  virtual void Embed(const TokenId* tokens, const Matrix& out) = 0;
  // No norm is applied. At most PassLimits::logit_rows rows.
  virtual void OutputHead(const Matrix& hidden, const Matrix& logits) = 0;

  // What the output head would read for each row of the last Forward, valid until the next. A row
  // that is finite here has finite KV. The caller may overwrite it. Empty if it is not kept.
  virtual Matrix FinalStates() const { return {}; }
  // For the engine: its KV, if that is one pool on one device; else null.
  virtual PagedAttention* KvPool() { return nullptr; }
  // For the runtime: its KV, if all of that is on one device; else null.
  virtual const nn::KvCaches* Caches() const { return nullptr; }
  // For the engine, which names a page at most once in a call.
  virtual void MapWindows(std::span<const WindowPage> /*pages*/) {}
  // Device memory with the share of its experts that the last Forward read; null if it has none.
  virtual const float* ExpertShare() const { return nullptr; }
};

}  // namespace outrider
