#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/engine/sequence.h"
#include "outrider/rows.h"

namespace outrider {

// Keeps the books on a recurrent model's states. Each running request has one, and all the others
// hold copies, from which a request with the same prefix can go on. The least recently used copy
// goes first. For a model with no such state it does nothing.
//
// Copies lie at the ends of pages, since that is where a hit on KV ends.
class StateCache {
 public:
  // There is a state for each of `slots`, and `spares` more. With no spares, no copy is kept.
  StateCache(bool is_recurrent, int slots, int spares);

  // The most of a waiting request's first `tokens`, whose KV is cached, that it can skip.
  int Resumable(const Sequence& sequence, int tokens) const;
  // How many more requests may resume in this step.
  int SpareReads() const;

  // Call Read for all that a step admits, and then Begin. A request's Computed() must be what
  // Resumable said.
  void Read(Sequence& sequence);
  void Begin(Sequence& sequence);
  void End(const Sequence& sequence);

  // Fills in the states of the last group of `rows`, which is the task's, and asks for copies.
  // The task must stay in place until Publish.
  void Describe(const Task& task, RaggedRows& rows);
  // Lists the copies that a step has made. Call it after every pass.
  void Publish();

 private:
  struct State {
    // What a copy has taken in. Empty for any other state.
    std::vector<TokenId> tokens;
    std::string salt;
    int64_t last_used = 0;
    // Whether a request runs in it, and whether the coming pass reads or writes it as a copy.
    bool runs = false;
    bool busy = false;
    // The request that keeps it up with its answer.
    const Sequence* writer = nullptr;
  };
  struct Planned {
    const Task* task;
    int length;
    int state;
  };

  // The longest copy of a prefix of `tokens`, or kNoSlot.
  int Find(const std::string& salt, std::span<const TokenId> tokens) const;
  // kNoSlot if all are in use.
  int Evict();
  int StateForAnswer(const Sequence& sequence);

  bool is_recurrent_;
  int spares_;
  std::vector<State> states_;
  std::vector<Planned> planned_;
  int reads_ = 0;
  int64_t clock_ = 0;
};

}  // namespace outrider
