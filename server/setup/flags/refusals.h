#pragma once

#include <functional>
#include <string>
#include <vector>

namespace outrider {

// Gathers what is wrong with a command, so that it is mended in one go and not a flag for each try.
class Refusals {
 public:
  // A reason that is there already is not added again.
  void Add(std::string reason);
  // Adds the Error that `step` throws, if any. Returns whether it threw none.
  bool Try(const std::function<void()>& step);

  const std::vector<std::string>& Reasons() const { return reasons_; }
  bool IsEmpty() const { return reasons_.empty(); }
  // One Error, with all of them on one line.
  void ThrowIfAny() const;

 private:
  std::vector<std::string> reasons_;
};

}  // namespace outrider
