// What one HTTP request may ask for. Each bounds work or memory, and lies far above real use.
#pragma once

#include <cstddef>
#include <cstdint>

namespace outrider {

inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxMessages = 65536;
inline constexpr size_t kMaxTools = 1024;
inline constexpr size_t kMaxStopStrings = 256;
inline constexpr size_t kMaxStopTokenIds = 1024;
inline constexpr size_t kMaxStopStringBytes = 4096;
// Of a model's or a tool's name, a request's id and a cache salt.
inline constexpr size_t kMaxNameBytes = 1024;

inline constexpr int kMaxChoicesPerPrompt = 128;
// Prompts times n.
inline constexpr size_t kMaxChoices = 2048;
// Over all choices, as is the next.
inline constexpr int64_t kMaxPromptTokens = 1 << 24;
// Of the prompts, and of answers that are not streamed. A token counts as two, and one more for
// each alternative that is listed with it.
inline constexpr int64_t kMaxLogprobs = 1 << 22;

}  // namespace outrider
