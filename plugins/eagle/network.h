#pragma once

#include "head_spec.h"
#include "outrider/network.h"

namespace outrider::eagle {

// The most rows of a pass.
struct HeadRows {
  int observed = 0;
  int drafted = 0;
};

// Where a head's network meets its proposer.
struct Ports {
  // The target's states, side by side.
  nn::Value taps;
  // What stands for the text before a row's token: made from the taps, or the head's own output.
  nn::Value feature;
  nn::Value next_feature;
  nn::Value logits;
  // From the taps to KV and features, and from features to logits.
  int observing = 0;
  int drafting = 0;
};

Ports BuildNetwork(const HeadSpec& spec, const HeadRows& rows, nn::Builder& net);

}  // namespace outrider::eagle
