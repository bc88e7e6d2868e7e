#pragma once

#include <map>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/engine/request_group.h"
#include "core/engine/sequence.h"
#include "outrider/kv_allocator.h"
#include "outrider/rows.h"

namespace outrider {

// Owns every choice from Add to Remove, and puts them in the order of their rights to slots and
// rows, as docs/scheduling.md describes. A choice gets its Sequence, with a copy of the prompt,
// only when it could start soon.
class RequestQueue {
 public:
  // `allocator` must outlive it.
  RequestQueue(const PassLimits& limits, const KVAllocator& allocator);

  // Choices that have not ended.
  int Size() const { return size_; }

  // Throws Error, and changes nothing, if one of its ids is taken.
  void Add(RequestGroup request);
  // The choice must hold no slot. Does nothing for an id that it does not hold.
  void Remove(RequestId id);
  // Null if the id has no Sequence. One lasts until Remove, or if it has never run, until Arrange.
  Sequence* Find(RequestId id);

  // Returns every Sequence by place, with its tier and place set.
  std::span<Sequence* const> Arrange();
  // Call it when a choice takes a slot.
  void Started(const Sequence& sequence);
  // Call it for each task of a step, once that is committed.
  void Served(const Task& task);

 private:
  struct Group {
    RequestGroup request;
    int64_t arrival = 0;
    // For each prompt, the work of its first choice. See Work.
    std::vector<int64_t> prompt_work;
    // Choices by their index: those that wait for their prompt's first, those that may start but
    // have not, and those that have a Sequence.
    std::set<int> held;
    std::set<int> unstarted;
    std::map<int, Sequence> sequences;
    // Of `held` and `unstarted`.
    int64_t unstarted_work = 0;
    // For Arrange: the slots that it holds, all its work, and how many of `unstarted` are shown.
    int slots = 0;
    uint64_t steps = 0;
    int shown = 0;

    int IndexOf(RequestId id) const { return static_cast<int>(id - request.common.id); }
  };

  Group* GroupOf(RequestId id);
  int64_t Work(int64_t tokens, bool scored) const;
  int64_t WorkOf(const Group& group, int index) const;
  void SortGroups();
  void FavourTheOldest();
  void ChooseWhatIsShown();
  void Show(Group& group);
  Sequence MakeSequence(const Group& group, int index) const;
  static void ReleaseOthers(Group& group, int index);

  const PassLimits limits_;
  // The slots that no other group of its priority can take from a group.
  const int share_;
  const KVAllocator& allocator_;
  // By first id.
  std::map<RequestId, Group> groups_;
  std::vector<Group*> order_;
  // Those of all groups. A step looks each up several times.
  std::unordered_map<RequestId, Sequence*> sequences_;
  std::vector<Sequence*> line_;
  // The group that has waited longest in the first tier, its place, and the rows that those which
  // passed it have had more than it.
  RequestId oldest_ = 0;
  int oldest_place_ = 0;
  int owed_rows_ = 0;
  int64_t arrivals_ = 0;
  int size_ = 0;
};

}  // namespace outrider
