// For making sure that a network has read all of its checkpoint: a tensor that is left over means
// that the files describe another network.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "outrider/checkpoint.h"

namespace outrider {

// The names of the tensors that have been read. Thread-safe. Copies share one list.
class TensorLog {
 public:
  TensorLog();

  // The same tensors, whose Get and GetFloats add to this log. `checkpoint` must outlive the
  // result, unless that is given it to own. The log need not.
  std::unique_ptr<Checkpoint> Watch(const Checkpoint& checkpoint) const;
  std::unique_ptr<Checkpoint> Watch(std::shared_ptr<const Checkpoint> checkpoint) const;

  // Those of `names` that have not been read.
  std::vector<std::string> Unread(std::vector<std::string> names) const;

 private:
  struct Entries;
  class Watched;

  std::shared_ptr<Entries> entries_;
};

// Logs that `owner`, such as a model's name, leaves these tensors unused, if there are any.
void NameUnusedTensors(const std::string& owner, const std::vector<std::string>& names);

// Throws Error, naming tensors, unless all of `unread` are of kinds that never change a result,
// such as stored rotary frequencies. Those are logged as unused.
void RefuseUnreadTensors(const std::string& owner, std::vector<std::string> unread);

}  // namespace outrider
