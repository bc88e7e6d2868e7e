#include "core/engine/request_queue.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "outrider/error.h"

namespace outrider {
namespace {

// A smaller share would part the choices of a usual n, which then compute their prompt again.
constexpr int kSharesOfTheSlots = 8;

std::pair<int32_t, int> Standing(const Sequence* sequence) {
  return {sequence->request.priority, sequence->turn};
}

bool HasPrompt(const Sequence* sequence) { return !sequence->residence || !sequence->Decoding(); }

}  // namespace

RequestQueue::RequestQueue(const PassLimits& limits, const KVAllocator& allocator)
    : limits_(limits), share_(CeilDiv(limits.requests, kSharesOfTheSlots)), allocator_(allocator) {}

void RequestQueue::Add(RequestGroup request) {
  const RequestId first = request.common.id;
  const auto next = groups_.lower_bound(first);
  if (GroupOf(first) != nullptr ||
      (next != groups_.end() && next->first - first < static_cast<RequestId>(request.Size()))) {
    throw Error(fmt::format("request id {} is already in use", first));
  }
  Group group = {.request = std::move(request), .arrival = arrivals_++};
  const bool scored = group.request.common.prompt_logprobs.has_value();
  for (int index = 0; index < group.request.Size(); ++index) {
    const bool is_first = index % group.request.n == 0;
    if (is_first) {
      const std::vector<TokenId>& prompt = group.request.prompts[index / group.request.n];
      const bool looks_up = !scored && std::ssize(prompt) > limits_.rows;
      const int cached =
          looks_up ? allocator_.FindPrefix(group.request.Choice(index), prompt).tokens : 0;
      group.prompt_work.push_back(Work(std::ssize(prompt) - cached, scored));
    }
    (is_first ? group.unstarted : group.held).insert(index);
    group.unstarted_work += WorkOf(group, index);
  }
  size_ += group.request.Size();
  order_.push_back(&groups_.emplace(first, std::move(group)).first->second);
}

// In rows. A choice counts as at least a full step, so that requests of a usual size are equal.
int64_t RequestQueue::Work(int64_t tokens, bool scored) const {
  return std::max<int64_t>(scored ? tokens * limits_.rows / limits_.logit_rows : tokens,
                           limits_.rows);
}

int64_t RequestQueue::WorkOf(const Group& group, int index) const {
  return index % group.request.n == 0 ? group.prompt_work[index / group.request.n] : limits_.rows;
}

void RequestQueue::Remove(RequestId id) {
  Group* group = GroupOf(id);
  if (group == nullptr) return;
  const int index = group->IndexOf(id);
  const bool unstarted = group->held.erase(index) + group->unstarted.erase(index) > 0;
  if (group->sequences.erase(index) == 0 && !unstarted) return;
  --size_;
  sequences_.erase(id);
  if (unstarted) group->unstarted_work -= WorkOf(*group, index);
  ReleaseOthers(*group, index);
  if (!group->unstarted.empty() || !group->sequences.empty()) return;
  order_.erase(std::ranges::find(order_, group));
  groups_.erase(id - index);
}

Sequence* RequestQueue::Find(RequestId id) {
  const auto found = sequences_.find(id);
  return found == sequences_.end() ? nullptr : found->second;
}

RequestQueue::Group* RequestQueue::GroupOf(RequestId id) {
  auto found = groups_.upper_bound(id);
  if (found == groups_.begin()) return nullptr;
  auto& [first, group] = *--found;
  return id - first < static_cast<RequestId>(group.request.Size()) ? &group : nullptr;
}

std::span<Sequence* const> RequestQueue::Arrange() {
  SortGroups();
  ChooseWhatIsShown();
  line_.clear();
  for (Group* group : order_) {
    Show(*group);
    for (auto& [index, sequence] : group->sequences) {
      if (!sequence.residence) sequence.turn = group->slots++ / share_;
      line_.push_back(&sequence);
    }
  }
  if (!std::ranges::is_sorted(line_, {}, Standing)) std::ranges::stable_sort(line_, {}, Standing);
  FavourTheOldest();
  int tier = 0;
  for (int place = 0; place < std::ssize(line_); ++place) {
    if (place > 0 && Standing(line_[place]) != Standing(line_[place - 1])) ++tier;
    line_[place]->tier = tier;
    line_[place]->place = place;
  }
  return line_;
}

// The least work comes first, so that a newcomer does not wait behind another's long job. It is
// rounded to a power of two, since prompts of much the same length often share a prefix, which
// would be computed twice if they ran by turns.
void RequestQueue::SortGroups() {
  for (Group* group : order_) {
    group->slots = group->shown = 0;
    int64_t work = group->unstarted_work;
    for (auto& [index, sequence] : group->sequences) {
      if (sequence.residence) sequence.turn = group->slots++ / share_;
      if (!HasPrompt(&sequence) || group->unstarted.contains(index)) continue;
      work += Work(sequence.Length() - sequence.Computed(), sequence.ScoresPrompt());
    }
    group->steps = std::bit_ceil<uint64_t>((work + limits_.rows - 1) / limits_.rows);
  }
  const auto key = [](const Group* group) {
    return std::tie(group->request.common.priority, group->steps, group->arrival);
  };
  if (!std::ranges::is_sorted(order_, {}, key)) std::ranges::sort(order_, {}, key);
}

// The oldest comes first whenever others have passed it for a step. So it has half of the rows, and
// nobody starves.
void RequestQueue::FavourTheOldest() {
  const auto first = std::ranges::find_if(line_, HasPrompt);
  oldest_place_ = 0;
  if (first == line_.end()) return;
  const auto end = std::ranges::upper_bound(line_, Standing(*first), {}, Standing);
  auto oldest = first;
  for (auto next = first; next != end; ++next) {
    if (HasPrompt(*next) && (*next)->arrival < (*oldest)->arrival) oldest = next;
  }
  oldest_ = (*oldest)->group;
  if (owed_rows_ < limits_.rows) {
    oldest_place_ = static_cast<int>(oldest - line_.begin());
  } else {
    std::stable_partition(first, end, [&](const Sequence* one) { return one->group == oldest_; });
  }
}

// As many as could fill every slot, and first those within their group's share.
void RequestQueue::ChooseWhatIsShown() {
  int left = limits_.requests;
  for (const int most_slots : {share_, limits_.requests}) {
    for (Group* group : order_) {
      if (left == 0) return;
      const int wanted = std::min<int>(std::ssize(group->unstarted), most_slots - group->slots);
      const int added = std::clamp(wanted - group->shown, 0, left);
      group->shown += added;
      left -= added;
    }
  }
}

// A group always shows one, to hold its place.
void RequestQueue::Show(Group& group) {
  auto next = group.unstarted.begin();
  for (int left = std::max(group.shown, 1); left > 0 && next != group.unstarted.end(); --left) {
    const int index = *next++;
    if (group.sequences.contains(index)) continue;
    Sequence& sequence = group.sequences[index] = MakeSequence(group, index);
    sequences_[sequence.request.id] = &sequence;
  }
  if (next == group.unstarted.end()) return;
  std::erase_if(group.sequences, [&](const auto& entry) {
    const bool is_hidden = entry.first >= *next && group.unstarted.contains(entry.first);
    if (is_hidden) sequences_.erase(entry.second.request.id);
    return is_hidden;
  });
}

Sequence RequestQueue::MakeSequence(const Group& group, int index) const {
  Sequence sequence = {.request = group.request.Choice(index),
                       .group = group.request.common.id,
                       .arrival = group.arrival};
  Request& request = sequence.request;
  sequence.tokens = request.prompt;
  const int room = limits_.context - sequence.Length();
  request.max_tokens = std::min(request.max_tokens, room);
  sequence.final_length = sequence.Length() + request.max_tokens;
  sequence.min_length = sequence.Length() + std::min(request.min_tokens, room);
  if (request.constraint) sequence.grammar = std::make_unique<GrammarState>(*request.constraint);
  if (request.prediction) sequence.follower.emplace(*request.prediction);
  return sequence;
}

void RequestQueue::Started(const Sequence& sequence) {
  Group& group = *GroupOf(sequence.group);
  const int index = group.IndexOf(sequence.request.id);
  if (group.unstarted.erase(index) > 0) group.unstarted_work -= WorkOf(group, index);
}

void RequestQueue::Served(const Task& task) {
  if (task.was_decoding && !task.admitted) return;
  const Sequence& sequence = *task.sequence;
  Group& group = *GroupOf(sequence.group);
  const int index = group.IndexOf(sequence.request.id);
  if (sequence.Answering()) ReleaseOthers(group, index);
  if (sequence.group == oldest_) {
    owed_rows_ = std::max(owed_rows_ - task.assignment.tokens, 0);
  } else if (sequence.place < oldest_place_) {
    owed_rows_ = std::min(owed_rows_ + task.assignment.tokens, limits_.rows);
  }
}

// Lets the other choices of a prompt start, if `index` is its first.
void RequestQueue::ReleaseOthers(Group& group, int index) {
  if (index % group.request.n > 0) return;
  for (int other = index + 1; other < index + group.request.n; ++other) {
    group.unstarted.insert(group.held.extract(other));
  }
}

}  // namespace outrider
