// Lets long work be stopped from deep inside, where XGrammar takes no argument for it.
#pragma once

#include <cstdint>
#include <exception>

#include "core/engine/constraint.h"

namespace outrider {

class GaveUp : public std::exception {
 public:
  const char* what() const noexcept override { return "it was given up"; }
};

// While one lives, the checkpoints of its thread ask `give_up`, which must outlive it.
class CheckpointScope {
 public:
  explicit CheckpointScope(const GiveUp& give_up);
  ~CheckpointScope();
  CheckpointScope(const CheckpointScope&) = delete;
  CheckpointScope& operator=(const CheckpointScope&) = delete;

 private:
  const GiveUp* outer_;
};

// Counts steps, each of some tens of nanoseconds, and asks after every few thousand. Throws GaveUp.
void Checkpoint(size_t steps);

}  // namespace outrider
