// What one HTTP request may ask for. Each bounds work or memory, and lies far above real use.
#pragma once

#include <cstddef>

namespace outrider {

inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxMessages = 65536;
inline constexpr size_t kMaxTools = 1024;
inline constexpr size_t kMaxStopStrings = 256;
inline constexpr size_t kMaxStopTokenIds = 1024;
inline constexpr size_t kMaxStopStringBytes = 4096;
// Of a model's or a tool's name, a request's id and a cache salt.
inline constexpr size_t kMaxNameBytes = 1024;
// Of vllm_xargs: its members, and its bytes as JSON.
inline constexpr size_t kMaxPluginOptions = 64;
inline constexpr size_t kMaxPluginOptionBytes = 64 << 10;

inline constexpr int kMaxChoicesPerPrompt = 128;
// Prompts times n.
inline constexpr size_t kMaxChoices = 2048;
// Over all choices, as are the next.
inline constexpr size_t kMaxPromptTokens = 1 << 24;
// Also for the text that /detokenize returns.
inline constexpr size_t kMaxEchoBytes = 128 << 20;
// Of the prompts, and of answers that are not streamed. A token counts as two, and one more for
// each alternative that is listed with it.
inline constexpr size_t kMaxLogprobs = 1 << 22;

}  // namespace outrider
