#include "server/text/grammar/network.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "outrider/error.h"
#include "server/text/grammar/checkpoint.h"
#include "server/text/grammar/plain_text.h"

namespace outrider::grammar {
namespace {

// Whether edges read all byte strings of this form from `state`. Adds where they lead to `targets`.
bool ReadsAll(const Network& network, int state, std::span<const ByteRange> form,
              std::vector<int>& targets) {
  if (form.empty()) {
    if (targets.empty() || targets.back() != state) targets.push_back(state);
    return true;
  }
  int unread = form.front().first;
  for (const Network::Edge& edge : network.Edges(state)) {
    if (edge.last < form.front().first || edge.first > form.front().last) continue;
    if (edge.first > unread || !ReadsAll(network, edge.target, form.subspan(1), targets)) {
      return false;
    }
    unread = std::max(unread, edge.last + 1);
  }
  return unread > form.front().last;
}

}  // namespace

Network::Network(std::vector<Draft> states) {
  const auto begin_state = [&] {
    states_.push_back({static_cast<uint32_t>(edges_.size()), static_cast<uint32_t>(calls_.size())});
  };
  states_.reserve(states.size() + 1);
  for (Draft& state : states) {
    Checkpoint(4 + state.edges.size());
    begin_state();
    std::ranges::sort(state.edges);
    std::ranges::unique_copy(state.edges, std::back_inserter(edges_));
    calls_.insert(calls_.end(), state.calls.begin(), state.calls.end());
    state = {};
  }
  begin_state();
  edges_.shrink_to_fit();
  calls_.shrink_to_fit();
  ClassifyBytes();
  CountNeeded();
  MeasurePlainText();
}

int Network::PlainLength(int state, int left) const {
  const State& known = states_[state];
  return std::min(known.plain_length, left == kUnlimited ? left : left - known.needed);
}

size_t Network::Bytes() const {
  return sizeof(*this) + std::span(states_).size_bytes() + std::span(edges_).size_bytes() +
         std::span(calls_).size_bytes();
}

void Network::ClassifyBytes() {
  std::array<bool, 257> begins{};
  for (const Edge& edge : edges_) begins[edge.first] = begins[edge.last + 1] = true;
  for (int byte = 1; byte < 256; ++byte) {
    classes_[byte] = classes_[byte - 1] + (begins[byte] ? 1 : 0);
  }
}

// Without this, a text could reach a place from which it cannot end in time, such as half an
// escape.
void Network::CountNeeded() {
  std::vector<int> pending;
  for (const Call& call : calls_) {
    if (call.most_characters != kUnlimited) pending.push_back(call.rule);
  }
  if (pending.empty()) return;
  // Each with the characters that it takes from there.
  std::vector<std::vector<std::pair<int, int>>> sources(Size());
  while (!pending.empty()) {
    const int state = pending.back();
    pending.pop_back();
    if (std::exchange(states_[state].limited, true)) continue;
    states_[state].needed = kUnlimited;
    const auto link = [&](int target, int characters) {
      Checkpoint(2);
      sources[pending.emplace_back(target)].emplace_back(state, characters);
    };
    for (const Edge& edge : Edges(state)) link(edge.target, BeginsCharacter(edge.first) ? 1 : 0);
    for (const Call& call : Calls(state)) {
      if (call.rule != kNoRule && (call.next != kReturn || call.least != 1 || call.most != 1)) {
        throw Error("a length cannot be counted across rules");
      }
      link(call.rule == kNoRule ? call.next : call.rule, 0);
    }
  }
  for (std::deque<std::pair<int, int>> nearest = {{kReturn, 0}}; !nearest.empty();) {
    const auto [state, needed] = nearest.front();
    nearest.pop_front();
    if (states_[state].needed != kUnlimited) continue;
    Checkpoint(1 + sources[state].size());
    most_needed_ = states_[state].needed = needed;
    for (const auto& [source, characters] : sources[state]) {
      nearest.emplace(characters == 0 ? nearest.begin() : nearest.end(), source,
                      needed + characters);
    }
  }
}

// A state's length is its distance from one where some plain character may fail.
void Network::MeasurePlainText() {
  std::vector<std::vector<int>> sources(Size());
  std::vector<int> nearest;
  std::vector<int> targets;
  for (int state = 0; state < Size(); ++state) {
    Checkpoint(1 + 4 * Edges(state).size());
    targets.clear();
    const auto reads = [&](const PlainForm& form) {
      return ReadsAll(*this, state, form.Bytes(), targets);
    };
    const auto needs_more = [&](int target) {
      return states_[state].limited && states_[target].needed > states_[state].needed;
    };
    if (std::ranges::all_of(kPlainForms, reads) && std::ranges::none_of(targets, needs_more)) {
      for (const int target : targets) sources[target].push_back(state);
    } else {
      states_[nearest.emplace_back(state)].plain_length = 0;
    }
  }
  for (size_t next = 0; next < nearest.size(); ++next) {
    Checkpoint(1);
    for (const int source : sources[nearest[next]]) {
      if (states_[source].plain_length != kUnlimited) continue;
      states_[source].plain_length = states_[nearest[next]].plain_length + 1;
      nearest.push_back(source);
    }
  }
}

}  // namespace outrider::grammar
