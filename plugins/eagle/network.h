#pragma once

#include "head_spec.h"
#include "stepwise/design.h"

namespace outrider::eagle {

heads::Ports BuildNetwork(const HeadSpec& spec, nn::Builder& net);

}  // namespace outrider::eagle
