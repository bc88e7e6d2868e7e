#include "outrider/counters.h"

#include "outrider/error.h"

namespace outrider {

Counter& Counters::Add(const std::string& name, const std::string& help) {
  if (name.empty() ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    throw Error("a counter's name must be of small letters, digits and underscores, not '" + name +
                "'");
  }
  return by_name_.try_emplace(name, help).first->second;
}

}  // namespace outrider
