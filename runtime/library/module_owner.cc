#include "runtime/library/module_owner.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "runtime/library/tensor_log.h"

namespace outrider {

std::unique_ptr<Linear> ModuleOwner::Load(const WeightRequest& request) {
  constexpr std::string_view kOfTheNetwork[] = {"bias", "q_scale", "k_scale", "v_scale"};
  const TensorLog log;
  std::unique_ptr<Linear> linear =
      quantizer_->Load({*log.Watch(request.checkpoint), request.stack, request.routing});
  std::vector<std::string> unused;
  for (const WeightModule& module : request.stack.modules) {
    for (const std::string& name : log.Unread(request.checkpoint.NamesUnder(module.name + "."))) {
      if (std::ranges::count(kOfTheNetwork, name.substr(module.name.size() + 1)) == 0 &&
          std::ranges::count(unused, name) == 0) {
        unused.push_back(name);
      }
    }
  }
  for (const std::string& name : unused) request.checkpoint.Get(name);
  NameUnusedTensors(name_, unused);
  return linear;
}

}  // namespace outrider
