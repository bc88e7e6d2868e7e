#pragma once

#include "server/setup/assembly/assembly.h"
#include "server/text/text_model.h"

namespace outrider {

// Has the idle engine invent chats, for as long as a proposer wants to learn from them. See
// Request::warm_start. Throws as Engine::Step does.
void WarmStart(Assembly& assembly, const TextModel& text);

}  // namespace outrider
