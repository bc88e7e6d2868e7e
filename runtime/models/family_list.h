#pragma once

#include <array>

#include "runtime/models/decoder.h"

namespace outrider::models {

// Each is a file in families/.
extern const Family kGemma3, kGemma4, kGemma4Unified, kGptOss, kGranite, kGraniteMoe, kLlama,
    kMistral, kMixtral, kQwen2, kQwen3, kQwen3Moe, kQwen35, kQwen35Moe, kSmolLm3;
inline constexpr std::array kFamilies = {
    &kGemma3,  &kGemma4, &kGemma4Unified, &kGptOss,   &kGranite, &kGraniteMoe, &kLlama,  &kMistral,
    &kMixtral, &kQwen2,  &kQwen3,         &kQwen3Moe, &kQwen35,  &kQwen35Moe,  &kSmolLm3};

// What these families share with their mixtures.
void GraniteDecoder(const JsonField& config, CommonKeys keys,
                    const std::optional<nn::Experts>& experts, Decoder& net);
CommonKeys ReadQwen35Keys(const JsonField& config, Defaults defaults);
void Qwen35Decoder(const JsonField& config, const CommonKeys& keys,
                   const std::optional<nn::Experts>& experts, Decoder& net);

}  // namespace outrider::models
