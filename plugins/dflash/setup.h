#pragma once

#include <google/protobuf/any.pb.h>

#include <optional>

#include "network.h"
#include "outrider/model_source.h"

namespace outrider::dflash {

// All that follows from the options and the drafter's files, with no device. It must outlive every
// part that is given it. A part's constructor throws Error for a tensor that is missing or
// misshapen, its Needs tells what that allocates, and its other calls queue work.
struct Setup {
  // How many tokens are kept of each row of logits, and how many of those are listed for a lookup.
  int RankedTokens() const { return spec.selector_rank > 0 ? spec.candidates : width; }
  int ListedTokens() const { return spec.markov_rank > 0 ? 1 : spec.candidates; }

  const google::protobuf::Any* OutputQuantizer() const {
    return output_quantizer ? &*output_quantizer : nullptr;
  }

  ModelSource& source;
  std::optional<google::protobuf::Any> output_quantizer;
  DrafterSpec spec;
  PassRows rows;
  // 0 for chains.
  int tree_nodes = 0;
  // The most children of a node.
  int width = 1;
  float noise_weight = 0.75F;
};

}  // namespace outrider::dflash
