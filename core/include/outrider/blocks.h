// The blocks that model families and trained heads are made of. Plain data.
//
// `module` is a block's name in the checkpoint, to which it adds the usual names of its tensors. A
// stored bias that a block does not ask for must be all zeros. Widths are multiples of 8.
#pragma once

#include <optional>
#include <string>

#include "outrider/model_shape.h"

namespace google::protobuf {
class Any;
}

namespace outrider::nn {

// The row of `module`.weight for each row's token, or zeros if it has none.
struct Embedding {
  // Empty to borrow the target's table, which comes without the target's scale.
  std::string module;
  int vocabulary = 0;
  int width = 0;
  // Rounded to the activation type, as transformers does.
  float scale = 1;
  // Whether `module` is the tensor's whole name.
  bool bare = false;
};

// in / sqrt(mean(in²) + epsilon) × (weight_offset + weight).
struct NormStyle {
  float epsilon = 1e-6F;
  float weight_offset = 0;
};

struct RmsNorm {
  std::string module;
  NormStyle style;
  // The weight's name under `module`, and what multiplies it.
  std::string tensor = "weight";
  float factor = 1;
};

// A product with one matrix, which may be quantized.
struct Projection {
  std::string module;
  int outputs = 0;
  bool bias = false;
};

// Attention, from q_proj, k_proj and v_proj to o_proj. Its KV lies in pages, under the
// target's page ids.
struct Attention {
  std::string module;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int outputs = 0;
  // With no frequencies, nothing is rotated.
  Rope rope;
  // Multiplies the scores. 0 means 1 / √head_dim.
  float scale = 0;
  // How many keys a row sees, its own included. 0 means all.
  int window = 0;
  bool qkv_bias = false;
  bool output_bias = false;
  // q_norm and k_norm, over each head, before the rotation.
  std::optional<NormStyle> qk_norm;
  // Gives q_proj a product of its own, which a pass that only stores KV then skips.
  bool separate_queries = false;
  // Whether a row that has a mask also sees what the last row of its request does. Rows that draft
  // a whole block then see all of it.
  bool looks_ahead = false;
  // Reads `sinks`: a logit for each head, which joins its softmax unscaled and has no value.
  bool sinks = false;
  // Whether q_proj gives each head a gate after its query. The gate's sigmoid multiplies the head's
  // result.
  bool output_gate = false;
  // Whether it has no v_proj, and k_proj gives the values too.
  bool keys_as_values = false;
  // Whether values get `qk_norm` too, with no weight.
  bool value_norm = false;
};

// Attention from q_proj to o_proj, with no KV of its own. It reads that of the target's last layer
// with a window, or without one, and has that layer's window, RoPE and head_dim. Its rows store
// nothing, and may see only the entries of tokens that the target has computed, as far back as the
// window of the last of those. Only for a plugin's network, and a target on one rank.
struct TargetAttention {
  std::string module;
  int heads = 0;
  int outputs = 0;
  bool has_window = false;
  // As in Attention.
  float scale = 0;
  std::optional<NormStyle> query_norm;
};

// Gated DeltaNet, from in_proj_qkv, in_proj_z, in_proj_a and in_proj_b to out_proj, and as wide as
// its input. In place of KV it keeps a float32 state for each slot. Only for a model's own layers.
struct DeltaNet {
  std::string module;
  int key_heads = 0;
  // A multiple of `key_heads`.
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  // Of conv1d.
  int taps = 0;
  // Of the norm over each head's result.
  float epsilon = 1e-6F;
};

enum class Activation { kSilu, kGeluTanh };

// down_proj(activation(gate_proj(in)) × up_proj(in)), as wide as its input.
struct GatedMlp {
  std::string module;
  int intermediate = 0;
  Activation activation = Activation::kSilu;
  bool bias = false;
};

// Gated MLPs under `module`.experts.N, of which a router chooses some for each row: those with the
// highest logits, and the lowest numbers among equal ones. Their results are weighed by the logits'
// softmax. Tensors that hold all experts are read too, as are the other families' names.
struct Experts {
  std::string module;
  // At most 512, and at most 32 of them.
  int count = 0;
  int choices = 0;
  int intermediate = 0;
  Activation activation = Activation::kSilu;
  // Whether the softmax is over the chosen alone.
  bool renormalize = true;
  // Unless 0, every row also has `shared_expert`, times the sigmoid of `shared_expert_gate`.
  int shared_intermediate = 0;
  // Whether the router and the experts' matrices have biases.
  bool bias = false;
  // As in gpt-oss, in place of `activation`: gate and up are the even and the odd outputs of one
  // gate_up_proj, and give g × sigmoid(1.702 g) × (u + 1), where g is at most 7 and u from -7 to 7.
  // Float tensors that hold all experts are then [experts, inputs, outputs].
  bool clamped_swiglu = false;
  // If not empty, the tensor under `module` with a factor for each expert's weight in the sum.
  std::string scales;

  // The names under `module`, and under each expert. The router is never quantized.
  std::string router = "gate";
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

struct Scale {
  float factor = 1;
};

// Multiplies by the one number in the tensor whose whole name is `module`.
struct StoredScale {
  std::string module;
};

enum class Curve { kSigmoid, kTanh };

// curve(in) × factor, element by element.
struct Squash {
  Curve curve = Curve::kSigmoid;
};

// Mixes each row with those before it in its run, where a pass's rows are whole runs of `period`:
//   out[i, c] = the sum over t < taps of (kernel[t, c] + shifts[i, t, c / group]) × in[i - t, c]
// The tensor `module`.base_kernel is [sets, taps, width], and a row of shifts is
// [sets, taps, width / group]. It reads number `set` of both.
struct Convolution {
  std::string module;
  int taps = 0;
  int group = 0;
  int period = 0;
  int sets = 1;
  int set = 0;
};

// Gives float32 logits, which no block can read. A tied matrix is never quantized.
struct OutputHead {
  // Empty to borrow the target's, with the target's scale and cap.
  std::string module;
  int vocabulary = 0;
  // Whether the network's Embedding serves as the matrix.
  bool tied = false;
  float scale = 1;

  // These make a drafter's head cheaper. With either, it loads a copy of a matrix that it would
  // borrow.

  // The matrix's last rows that it does without, beyond `vocabulary`.
  int dropped_rows = 0;
  // The options of a quantizer for this matrix alone. They must last until the network is loaded.
  const google::protobuf::Any* quantizer = nullptr;
  // Whether a row's highest logits from a copy are then computed again with the target's matrix, if
  // that is floats on one device. A coarse copy then seldom changes the best token.
  bool rescores = false;

  // Unless 0, logits then become soft_cap × tanh(logit / soft_cap).
  float soft_cap = 0;
};

}  // namespace outrider::nn
