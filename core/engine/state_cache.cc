#include "core/engine/state_cache.h"

#include <algorithm>
#include <climits>
#include <utility>

namespace outrider {
namespace {

// A template may rewrite so many of a prompt's last tokens in the next turn, such as an open
// thought.
constexpr int kUnsettledTokens = 8;

int WholePages(int tokens) { return std::max(tokens, 0) / kPageTokens * kPageTokens; }

}  // namespace

StateCache::StateCache(bool is_recurrent, int slots, int spares)
    : is_recurrent_(is_recurrent), spares_(spares), states_(is_recurrent ? slots + spares : 0) {}

// Its first row must be certain, so that its own state is written in the step that reads the copy.
int StateCache::Resumable(const Sequence& sequence, int tokens) const {
  if (!is_recurrent_) return tokens;
  const int most = std::clamp(sequence.Length() - 2, 0, tokens);
  const int state = Find(sequence.request.cache_salt, std::span(sequence.tokens).first(most));
  return state == kNoSlot ? 0 : static_cast<int>(states_[state].tokens.size());
}

// Then every slot still finds a state.
int StateCache::SpareReads() const { return is_recurrent_ ? spares_ - reads_ : INT_MAX; }

void StateCache::Read(Sequence& sequence) {
  if (!is_recurrent_ || sequence.Computed() == 0) return;
  const int source = sequence.residence->source_state =
      Find(sequence.request.cache_salt, std::span(sequence.tokens).first(sequence.Computed()));
  State& copy = states_[source];
  copy.busy = true;
  copy.writer = nullptr;
  copy.last_used = ++clock_;
  ++reads_;
}

void StateCache::Begin(Sequence& sequence) {
  if (!is_recurrent_) return;
  states_[sequence.residence->state = Evict()].runs = true;
}

void StateCache::End(const Sequence& sequence) {
  if (!is_recurrent_) return;
  states_[sequence.residence->state] = {};
  for (State& state : states_) {
    if (state.writer == &sequence) state.writer = nullptr;
  }
}

void StateCache::Describe(const Task& task, RaggedRows& rows) {
  if (!is_recurrent_) return;
  const Sequence& sequence = *task.sequence;
  Residence& residence = *task.sequence->residence;
  RowGroup& group = rows.groups.back();
  group.slot = residence.state;
  const int source = std::exchange(residence.source_state, kNoSlot);
  group.source_state = source == kNoSlot ? group.slot : source;
  // A root whose mask comes late is computed again.
  if (task.RootPosition() == sequence.Length() - 1 && (task.draft.size > 1 || sequence.grammar))
    group.tentative_rows = task.draft.size;
  if (spares_ == 0 || sequence.request.trial) return;

  const auto plan = [&](int length, int state) {
    if (state == kNoSlot) return;
    states_[state].busy = true;
    planned_.push_back({&task, length, state});
    rows.state_copies.push_back({static_cast<int32_t>(rows.groups.size()) - 1, length, state});
  };
  const int prompt = static_cast<int>(sequence.request.prompt.size());
  const int end = task.RootPosition() + task.draft.size;
  for (int length = WholePages(task.first_position) + kPageTokens; length <= end;
       length += kPageTokens) {
    // Where it left another's text, and where the chat's next turn will leave its own.
    if (length == sequence.shared_prefix || length == WholePages(prompt - kUnsettledTokens)) {
      const auto text = std::span(sequence.tokens).first(length);
      const int found = Find(sequence.request.cache_salt, text);
      if (found == kNoSlot || std::ssize(states_[found].tokens) < length) plan(length, Evict());
    } else if (length > prompt && length > task.RootPosition()) {
      return plan(length, StateForAnswer(sequence));
    }
  }
}

void StateCache::Publish() {
  for (const auto& [task, length, index] : planned_) {
    const Sequence& sequence = *task->sequence;
    State& state = states_[index];
    if (task->failure || sequence.residence->first_spoilt < length) {
      state = {};
    } else if (sequence.Computed() >= length) {
      state.tokens.insert(state.tokens.end(), sequence.tokens.begin() + std::ssize(state.tokens),
                          sequence.tokens.begin() + length);
      state.salt = sequence.request.cache_salt;
      state.last_used = ++clock_;
    }
  }
  for (State& state : states_) state.busy = false;
  planned_.clear();
  reads_ = 0;
}

int StateCache::Find(const std::string& salt, std::span<const TokenId> tokens) const {
  int best = kNoSlot;
  size_t longest = 0;
  for (int index = 0; index < std::ssize(states_); ++index) {
    const std::span<const TokenId> text = states_[index].tokens;
    if (text.size() <= longest || text.size() > tokens.size()) continue;
    const auto prefix = tokens.first(text.size());
    // Texts that share a long beginning mostly differ at their ends.
    if (states_[index].salt == salt &&
        std::ranges::equal(text.last(kPageTokens), prefix.last(kPageTokens)) &&
        std::ranges::equal(text, prefix)) {
      best = index;
      longest = text.size();
    }
  }
  return best;
}

int StateCache::Evict() {
  const auto oldest = std::ranges::min_element(states_, {}, [](const State& state) {
    return state.runs || state.busy ? INT64_MAX : state.last_used;
  });
  if (oldest->runs || oldest->busy) return kNoSlot;
  *oldest = {};
  return static_cast<int>(oldest - states_.begin());
}

// Nobody knows where an answer will end, so one copy moves along with it. Those may take half of
// the copies: the others, at the ends of prompts, serve templates that rewrite answers too.
int StateCache::StateForAnswer(const Sequence& sequence) {
  const auto own = std::ranges::find(states_, &sequence, &State::writer);
  if (own != states_.end()) return static_cast<int>(own - states_.begin());
  const auto moving = std::ranges::count_if(states_, &State::writer);
  if (2 * (moving + 1) > std::ranges::count(states_, false, &State::runs)) return kNoSlot;
  const int state = Evict();
  if (state != kNoSlot) states_[state].writer = &sequence;
  return state;
}

}  // namespace outrider
