#pragma once

#include <optional>
#include <string_view>

#include "outrider/model_shape.h"
#include "runtime/checkpoint/json_field.h"

namespace outrider::models {

// Past this, float32 cannot tell one position from the next.
inline constexpr int kLongestContext = 1 << 24;

struct RopeConfig {
  Rope rope;
  // The longest sequence, once linear or yarn scaling has stretched it.
  int context = 0;
};

enum class LayerType { kFull, kSliding };

struct RopeQuery {
  int head_dim = 0;
  // max_position_embeddings.
  int positions = 0;
  double usual_theta = 0;
  // Set by a family whose types of layer each have their own RoPE.
  std::optional<LayerType> layer_type;
  // The default of partial_rotary_factor. Without one, only whole heads are rotated.
  std::optional<double> usual_share;
  // The family's rope_parameters as JSON, for a config that has none.
  std::string_view usual_parameters = "null";
};

// Reads the RoPE keys of a whole config, in the layout of transformers 4 or 5. Throws Error for a
// type other than default, linear, llama3, yarn and proportional.
RopeConfig ReadRopeConfig(const JsonField& config, const RopeQuery& query);

}  // namespace outrider::models
