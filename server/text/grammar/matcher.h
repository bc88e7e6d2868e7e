#pragma once

#include <memory>

#include "core/engine/constraint.h"
#include "server/text/grammar/network.h"
#include "server/text/grammar/token_tries.h"

namespace outrider::grammar {

// Each of its matchers keeps it alive.
std::shared_ptr<const Constraint> MakeConstraint(Network network,
                                                 std::shared_ptr<const TokenTries> tokens);

}  // namespace outrider::grammar
