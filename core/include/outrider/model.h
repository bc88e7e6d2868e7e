#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "outrider/matrix.h"
#include "outrider/model_shape.h"
#include "outrider/rows.h"

namespace outrider {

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
  virtual void MoveKv(std::span<const KvMove> moves) = 0;

  // For heads that borrow the target's embedding or output matrix. `tokens` is device memory.
  // No scale is applied.
  virtual void Embed(const TokenId* tokens, const Matrix& out) = 0;
  // No norm is applied. At most PassLimits::logit_rows rows.
  virtual void OutputHead(const Matrix& hidden, const Matrix& logits) = 0;
};

}  // namespace outrider
