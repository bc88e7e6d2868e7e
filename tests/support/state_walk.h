// Drives a model with recurrent layers through its own interface, with no engine.
#pragma once

#include "outrider/device.h"
#include "outrider/model.h"

namespace outrider::test {

// Three requests, and pages for one more text.
inline constexpr int kWalkPages = 12;
inline const ModelOptions kWalkOptions = {
    .limits = {.rows = 192, .logit_rows = 192, .requests = 3, .context = kWalkPages * kPageTokens},
    .page_count = 1 + 4 * kWalkPages,
    .spare_states = 3};

// Runs random passes of chunks, chains and trees, keeps random paths, takes copies and goes back to
// them. Checks that every row has the very logits that its text has as one prompt. The model must
// be loaded with kWalkOptions.
void CheckStateWalk(Device& device, Model& model, int passes);

}  // namespace outrider::test
