#pragma once

// The kinds of field that tokenizer files hold. Each function throws Error through the field.

#include <string_view>
#include <vector>

#include "outrider/types.h"
#include "runtime/checkpoint/json_field.h"

namespace outrider {

TokenId ReadTokenId(const JsonField& field);
std::string_view ReadNonEmpty(const JsonField& field);

// The steps of a pipeline component, with any "Sequence" opened through its `list` member.
std::vector<JsonField> ReadSteps(const JsonField& component, std::string_view list);

// Fails, quoting the value as unsupported.
[[noreturn]] void Refuse(const JsonField& field);

}  // namespace outrider
