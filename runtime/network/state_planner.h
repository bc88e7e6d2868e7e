#pragma once

#include <span>
#include <vector>

#include "outrider/rows.h"
#include "runtime/delta_rule.h"

namespace outrider::nn {

// The lists of one scan, on the host. The longest track is first.
struct StateWork {
  // Empty in a replay, whose chunks and windows name rows of the log.
  std::vector<DeltaRow> rows;
  std::vector<DeltaTrack> tracks;
  std::vector<DeltaChunk> chunks;
  std::vector<DeltaStore> stores;
};

// Checks what a pass's rows ask of the recurrent states, and turns it into work for a device.
// What it returns is valid until its next call.
class StatePlanner {
 public:
  StatePlanner(const PassLimits& limits, int spare_states)
      : limits_(limits), states_(limits.requests + spare_states) {}

  // A request's certain rows may begin and end within chunks. A tree takes up to a path for each
  // leaf, which comes to under 4 chunks for each node.
  static int MostChunks(const PassLimits& limits) {
    static_assert(kMaxDraftNodes <= 8 * kChunkRows);
    return limits.rows / kChunkRows + 2 * limits.requests + 4 * limits.logit_rows;
  }

  // For rows within the limit, which CheckSlots has passed. It forgets the last pass's tentative
  // rows, also if it throws Error for a layout that breaks RowGroup's or StateCopy's rules.
  const StateWork& PlanPass(const RaggedRows& rows);
  // Settles them, so that a second call gives no work. Throws Error, and settles nothing, unless
  // `kept` is as InternalModel::Accept asks and has one path of each group's tentative rows.
  const StateWork& PlanReplay(const RaggedRows& rows, std::span<const int32_t> kept);

 private:
  // A tentative row. Its place in `nodes_` is its row of the log.
  struct Node {
    int row = 0;
    int parent = kNowhere;
    int first_child = kNowhere;
    int next_sibling = kNowhere;
  };
  // A group's tentative rows.
  struct Tree {
    int group = 0;
    int first_node = 0;
    int node_count = 0;
    int first_root = kNowhere;
    // The state that they follow.
    int base = kNowhere;
  };

  void CheckStates(const RaggedRows& rows);
  void AddGroup(const RaggedRows& rows, int index);
  Tree AddNodes(const RaggedRows& rows, int index, int source);
  // Starts a track and its line, with the rows that the state has before `position`.
  DeltaTrack BeginTrack(int source, int position);
  // For the line from `first` on. The last chunk does not fold.
  void AddChunks(int first, bool restarts);
  // For the whole line, of which each full chunk folds.
  void TakeInLine();
  // The tree follows the line, of which the scan has folded every full chunk.
  void Walk(const RaggedRows& rows, const Tree& tree);
  // Stores the states that are due along the line.
  void AddStores(const RaggedRows& rows, int index, int first_position, DeltaTrack& track);
  void Finish(DeltaTrack track);
  void ClearWork();
  const StateWork& SortedWork();

  PassLimits limits_;
  int states_;
  StateWork work_;
  int pass_rows_ = 0;
  size_t pass_groups_ = 0;
  std::vector<Node> nodes_;
  std::vector<Tree> trees_;
  // The rows of one text, from the last that its track's base has folded.
  std::vector<int32_t> line_;
  // Scratch: the group that writes each state, and the nodes that wait their turn.
  std::vector<int> writers_;
  std::vector<int> waiting_;
};

}  // namespace outrider::nn
