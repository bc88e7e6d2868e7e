// The flat list that a network runs as. Numbers index the lists of its Blueprint. Plain data.
#pragma once

#include <variant>

#include "outrider/attention.h"
#include "outrider/network.h"

namespace outrider::nn {

// For a vector that a block lacks, or a table that it borrows from the target.
inline constexpr int kNone = -1;

// One attention block's KV.
struct CacheLayer {
  int cache = 0;
  int layer = 0;
};

namespace op {

struct LookUp {
  int table = kNone;
};
// With an addend, it first adds that to `in`.
struct Normalize {
  int weight = 0;
  float epsilon = 0;
  // The operands of a SumExperts that makes `in`, once a Program has fused the two.
  Value expert_parts;
  Value shared_part;
};
// For experts, its addend is what their Route gives.
struct Multiply {
  int matrix = 0;
};
struct AddBias {
  int bias = 0;
};
// `in` is the keys and values of `qkv`, and `out` its queries, which it finishes in place. With no
// keys, `in` is the queries too.
struct StoreKv {
  CacheLayer place;
  Value qkv;
  int bias = kNone;
  int query_norm = kNone;
  int key_norm = kNone;
  float norm_epsilon = 0;
  bool norms_values = false;
  KvSource source = KvSource::kKeysAndValues;
};
struct Attend {
  CacheLayer place;
  int sinks = kNone;
};
// `in` is [queries ‖ keys ‖ values ‖ z], and its addend what they were projected from.
struct DeltaRule {
  // Among the recurrent ones.
  int layer = 0;
  int convolution = 0;
  int decay_logs = 0;
  int decay_biases = 0;
  int norm = 0;
  float norm_epsilon = 0;
};
// `out` is the router's logits. The lists and weights that it makes last until the next Route.
struct Route {
  int mixture = 0;
  bool weighs_shared = false;
  int bias = kNone;
  int scales = kNone;
};
struct AddExpertBias {
  int bias = 0;
};
struct ClampedSwiglu {
  int bias = kNone;
};
// Its addend is the shared expert's result.
struct SumExperts {};
struct Gate {
  Activation activation = Activation::kSilu;
};
struct ScaleAdd {
  float factor = 1;
  // Among the scalars, in the place of `factor`.
  int stored = kNone;
};
// Its addend is the factor.
struct Squash {
  Curve curve = Curve::kSigmoid;
};
// Its addend is the shifts.
struct Convolve {
  int kernel = 0;
  int set = 0;
  int taps = 0;
  int group = 0;
  int period = 0;
};
struct Score {
  int table = kNone;
  float scale = 1;
  float soft_cap = 0;
  // As OutputHead::rescores, for a table that is a quantized copy.
  bool rescores = false;
};
// As the methods of Collectives.
struct Broadcast {};
struct SumOverRanks {};
struct JoinOverRanks {};

}  // namespace op

// It reads `in` and `addend`, and writes `out`, which may be `in`. One that it lacks has no id.
struct Operation {
  template <typename Kind>
  bool Is() const {
    return std::holds_alternative<Kind>(kind);
  }
  bool StoresKv() const {
    return Is<op::StoreKv>() && std::get<op::StoreKv>(kind).source != KvSource::kNone;
  }
  // Whether it needs the caller's tokens or the target, and so runs outside the recorded graph.
  bool RunsAhead() const { return Is<op::LookUp>(); }
  bool RunsBehind() const { return Is<op::Score>() && std::get<op::Score>(kind).table == kNone; }
  bool IsRecorded() const { return !RunsAhead() && !RunsBehind(); }

  std::variant<op::LookUp, op::Normalize, op::Multiply, op::AddBias, op::StoreKv, op::Attend,
               op::DeltaRule, op::Route, op::AddExpertBias, op::ClampedSwiglu, op::SumExperts,
               op::Gate, op::ScaleAdd, op::Squash, op::Convolve, op::Score, op::Broadcast,
               op::SumOverRanks, op::JoinOverRanks>
      kind;
  Value in;
  Value out;
  Value addend;
};

}  // namespace outrider::nn
