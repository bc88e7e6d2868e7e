#include "runtime/library/module_owner.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "outrider/tensor_log.h"

namespace outrider {

std::unique_ptr<Linear> ModuleOwner::Load(const WeightRequest& request) {
  constexpr std::string_view kOfTheNetwork[] = {"bias", "q_scale", "k_scale", "v_scale"};
  const TensorLog log;
  std::unique_ptr<Linear> linear =
      quantizer_->Load({*log.Watch(request.checkpoint), request.stack});
  std::vector<std::string> unused = log.Unread(request.checkpoint.Names());
  std::erase_if(unused, [&](const std::string& name) {
    return std::ranges::none_of(request.stack.modules, [&](const WeightModule& module) {
      return name.starts_with(module.name + ".") &&
             std::ranges::count(kOfTheNetwork, name.substr(module.name.size() + 1)) == 0;
    });
  });
  for (const std::string& name : unused) request.checkpoint.Get(name);
  NameUnusedTensors(name_, unused);
  return linear;
}

}  // namespace outrider
