#pragma once

#include <xgrammar/compiler.h>

#include <memory>

#include "core/engine/constraint.h"
#include "server/text/tokenizer/tokenizer.h"

namespace outrider {

// `tokenizer` spells the text that the grammar forces.
std::shared_ptr<const Constraint> MakeConstraint(xgrammar::CompiledGrammar grammar,
                                                 Tokenizer tokenizer);

}  // namespace outrider
