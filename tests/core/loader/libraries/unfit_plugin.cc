// Built several times, each with another fault, which SDK_OFFSET, TOOLCHAIN and ENTRY_POINT choose.
#include "outrider/plugin.h"

extern "C" const outrider::PluginManifest* ENTRY_POINT() {
  static constexpr outrider::PluginManifest kManifest = {
      outrider::kSdkVersion + SDK_OFFSET, TOOLCHAIN,
      [](std::vector<outrider::AnyFactory>& factories) {
        factories.emplace_back(outrider::ProposerFactory{"acme.RepeatConfig"});
      }};
  return &kManifest;
}
