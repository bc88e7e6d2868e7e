// A drafter's networks. Each has one pass, but where its ports name several.
#pragma once

#include "drafter_spec.h"
#include "outrider/network.h"

namespace outrider::dflash {

// The most that each pass takes.
struct PassRows {
  int observed = 0;
  int blocks = 0;
  // Of those blocks, the rows that guess.
  int guesses = 0;
};

struct BackbonePorts {
  // Stores every layer's KV from the target's taps, side by side.
  int observing = 0;
  nn::Value taps;
  // From a block's tokens to its final states, and what the selector reads of those, if there is
  // one.
  int drafting = 0;
  nn::Value states;
  nn::Value selector_states;
};

BackbonePorts BuildBackbone(const DrafterSpec& spec, const PassRows& rows, nn::Builder& net);

struct OutputPorts {
  nn::Value states;
  nn::Value logits;
};

// It is a network of its own, since running it must leave the backbone's states valid.
OutputPorts BuildOutputHead(const DrafterSpec& spec, const PassRows& rows,
                            const google::protobuf::Any* quantizer, nn::Builder& net);

struct MarkovPorts {
  // From a token for each block to what is added to the next token's logits. A gated head is given
  // the next row's final state too, and a recurrent one also its own memory.
  int shifting = 0;
  nn::Value states;
  nn::Value memory;
  nn::Value shift;
  nn::Value next_memory;
  // From the anchors and every guess to their rows of its table.
  int embedding = 0;
  nn::Value embedded;
};

MarkovPorts BuildMarkovHead(const DrafterSpec& spec, const PassRows& rows, nn::Builder& net);

// For the anchors and every candidate, their rows of the selector's tables.
struct CodebookPorts {
  nn::Value as_predecessors;
  nn::Value as_successors;
};

CodebookPorts BuildCodebooks(const DrafterSpec& spec, const PassRows& rows, nn::Builder& net);

}  // namespace outrider::dflash
