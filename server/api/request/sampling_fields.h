#pragma once

#include "outrider/request.h"
#include "server/api/request/field.h"
#include "server/text/text_model.h"

namespace outrider {

// Reads into `request` the fields that say how tokens are drawn and drafted, and which of them end
// the answer. Throws ApiError for a field of the wrong form; ranges are left to ValidateRequest.
void ReadSamplingFields(const Field& body, const TextModel& model, bool has_grammar,
                        Request& request);

}  // namespace outrider
