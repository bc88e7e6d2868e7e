#pragma once

#include "drafter_spec.h"
#include "outrider/network.h"

namespace outrider::dflash {

// The most rows of each pass.
struct PassRows {
  int observed = 0;
  // Of whole blocks, and of those the rows that guess.
  int blocks = 0;
  int guesses = 0;
};

struct BackbonePorts {
  // Stores every layer's KV from the target's taps, side by side.
  int observing = 0;
  nn::Value taps;
  // From a block's tokens to its final states.
  int drafting = 0;
  nn::Value states;
  // From some of those to their logits.
  int scoring = 0;
  nn::Value picked;
  nn::Value logits;
};

BackbonePorts BuildBackbone(const DrafterSpec& spec, const PassRows& rows, nn::Builder& net);

// DSpark's head. Its one pass goes from tokens to what is added to the next tokens' logits.
nn::Value BuildMarkovHead(const DrafterSpec& spec, int rows, nn::Builder& net);

}  // namespace outrider::dflash
