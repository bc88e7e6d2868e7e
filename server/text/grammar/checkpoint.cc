#include "server/text/grammar/checkpoint.h"

#include <utility>

namespace outrider {
namespace {

constexpr size_t kStepsBetweenAsks = 4096;

thread_local const GiveUp* current_give_up = nullptr;
thread_local size_t unasked_steps = 0;

}  // namespace

CheckpointScope::CheckpointScope(const GiveUp& give_up)
    : outer_(std::exchange(current_give_up, &give_up)) {
  unasked_steps = 0;
}

CheckpointScope::~CheckpointScope() { current_give_up = outer_; }

void Checkpoint(size_t steps) {
  unasked_steps += steps;
  if (unasked_steps < kStepsBetweenAsks) return;
  unasked_steps = 0;
  if (current_give_up != nullptr && (*current_give_up)()) throw GaveUp();
}

}  // namespace outrider

// What xgrammar_amendments.cmake makes it call.
namespace xgrammar {

void Checkpoint() { outrider::Checkpoint(16); }

}  // namespace xgrammar
