// Gemma 4's assistant: a small Gemma between two projections, whose layers read the target's KV.
#pragma once

#include "outrider/model_source.h"
#include "stepwise/design.h"

namespace outrider::mtp {

bool IsAssistant(ModelSource& source);

// Both sources must outlive it. Throws Error, naming the file and the key, for an assistant that is
// not supported, or is made for another target.
heads::HeadDesign DesignAssistant(ModelSource& source, ModelSource& target,
                                  const heads::DraftOptions& drafts);

}  // namespace outrider::mtp
