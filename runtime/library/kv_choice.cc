#include "runtime/library/kv_choice.h"

#include <fmt/core.h>

#include <charconv>

#include "outrider/error.h"

namespace outrider {

nn::KvFormat ChooseKvFormat(const ModelConfig& model, EngineConfig::Precision fallback,
                            KvScheme stored) {
  const auto wanted = model.has_kv_cache_dtype() ? model.kv_cache_dtype() : fallback;
  nn::KvFormat format = {.fp8 = wanted == EngineConfig::AUTO ? stored == KvScheme::kFp8
                                                             : wanted == EngineConfig::FP8};
  for (const std::string& word : model.kv_cache_dtype_skip_layers()) {
    if (word == "sliding_window") {
      format.skips_windows = true;
      continue;
    }
    const char* end = word.data() + word.size();
    const auto read = std::from_chars(word.data(), end, format.skipped_layers.emplace_back());
    if (read.ec != std::errc() || read.ptr != end) {
      throw Error(fmt::format(
          "kv_cache_dtype_skip_layers takes layer numbers and sliding_window, not '{}'", word));
    }
  }
  return format;
}

void CheckSkippedLayers(const nn::KvFormat& format, const std::string& name, int layers) {
  for (const int layer : format.skipped_layers) {
    if (layer >= 0 && layer < layers) continue;
    throw Error(fmt::format("{}: kv_cache_dtype_skip_layers has {}, but its layers are 0 to {}",
                            name, layer, layers - 1));
  }
}

}  // namespace outrider
