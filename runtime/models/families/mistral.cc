// A Llama with a window in every layer.
#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

void Mistral(const JsonField& config, Decoder& net) {
  CommonKeys keys(config, {.intermediate = 14336, .kv_heads = 8, .positions = 131072});
  keys.ReadWindows(config, ReadWindow(config, 4096), [](int /*layer*/) { return true; });
  PreNormDecoder(keys, net);
}

}  // namespace

const Family kMistral = {"MistralForCausalLM", "mistral", Mistral};

}  // namespace outrider::models
