#pragma once

#include "outrider/model_source.h"

namespace outrider::draft_model {

// Throws Error, with the first difference, unless both models mean the same by each token id. Added
// tokens may differ, since versions of a family rename their reserved ones. A dummy model may lack
// a tokenizer, and then passes.
void CheckSameTokenizer(ModelSource& draft, ModelSource& target, bool draft_is_dummy);

}  // namespace outrider::draft_model
