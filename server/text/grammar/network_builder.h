#pragma once

#include <xgrammar/grammar.h>

#include "server/text/grammar/network.h"

namespace outrider::grammar {

// Takes time and memory in proportion to the grammar. Throws Error, and passes checkpoints.
Network BuildNetwork(const xgrammar::Grammar& grammar);

}  // namespace outrider::grammar
