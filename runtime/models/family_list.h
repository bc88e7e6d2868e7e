#pragma once

#include <array>

#include "runtime/models/decoder.h"

namespace outrider::models {

// Each is a file in families/.
extern const Family kGemma3, kGranite, kLlama, kMistral, kQwen2, kQwen3, kQwen35, kSmolLm3;
inline constexpr std::array kFamilies = {&kGemma3, &kGranite, &kLlama,  &kMistral,
                                         &kQwen2,  &kQwen3,   &kQwen35, &kSmolLm3};

}  // namespace outrider::models
