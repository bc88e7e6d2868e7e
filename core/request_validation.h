#pragma once

#include "outrider/request.h"

namespace outrider {

// Throws Error, naming the field, unless an engine with this vocabulary size and context limit can
// serve `request`. Safe on any thread.
void ValidateRequest(const Request& request, int vocabulary, int context);

}  // namespace outrider
