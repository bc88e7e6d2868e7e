#pragma once

#include <span>

#include "outrider/matrix.h"
#include "outrider/rows.h"

namespace outrider {

// What follows the queries in a row of `qkv`.
enum class KvSource {
  kKeysAndValues,
  // Before their norm and rotation, they are the values too.
  kKeys,
  // Nothing is stored, so rows see only what another has.
  kNone
};

// What happens to queries, keys and values between their projection and their rotation.
struct QkvAdjustment {
  // Optional, device memory, as long as a row of `qkv`. Added first.
  const float* bias = nullptr;
  // Optional, device memory, head_dim long, both or neither: an RMS norm over each head. With no
  // keys, the first is enough.
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
  float norm_epsilon = 0;
  // Whether values get such a norm too, with no weight.
  bool norms_values = false;
  KvSource source = KvSource::kKeysAndValues;
};

// Attention over a pool of KV pages, for every layer of one model.
//
// A row's result depends only on its query and on the keys and values that it sees, in their order:
// not on other rows, on which pages hold them, or on what unseen entries hold.
class PagedAttention {
 public:
  virtual ~PagedAttention() = default;

  // Sets the rows for the calls that follow, and copies what it needs. Their matrices have
  // Device::RowBucket(rows.Size()) rows, of which the padding touches no request's KV and gets
  // unspecified results. No request may see an entry that another writes in the same pass. Throws
  // Error past the PassLimits. Cannot be recorded.
  virtual void Prepare(const RaggedRows& rows) = 0;

  // `qkv` holds [queries ‖ keys ‖ values]. Adjusts them, rotates queries and keys, stores keys and
  // values in the layer's KV, and leaves the finished queries in place. May be recorded.
  // If it is wider by QueryWidth(), a gate follows each head's query, and gets only the bias.
  virtual void Store(int layer, const Matrix& qkv, const QkvAdjustment& adjustment) = 0;

  // Writes softmax(query · keys × scale) × values for each head. `sinks` is optional device memory
  // with a logit for each head, which joins its softmax unscaled and has no value. May be recorded.
  // If `queries` has gates, as in Store, their sigmoid multiplies the result.
  virtual void Attend(int layer, const Matrix& queries, const Matrix& out,
                      const float* sinks = nullptr) = 0;

  // Copies KV in every layer, one move after another. At most PassLimits::rows. Cannot be recorded.
  virtual void Move(std::span<const KvMove> moves) = 0;
};

}  // namespace outrider
