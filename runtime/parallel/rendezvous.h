// How the other ranks connect to rank 0. Each side proves that it has the job's key, without
// sending it. Both throw Error, naming the cause, and give up after Placement::join_timeout.
#pragma once

#include <vector>

#include "runtime/parallel/child_ranks.h"
#include "runtime/parallel/placement.h"
#include "runtime/parallel/socket.h"

namespace outrider {

// What connects a rank with rank 0.
struct Link {
  // Commands, replies, and the CPU's collectives.
  Socket work;
  // Idle until the job ends, so that a failure shows at once, however busy the ranks are.
  Socket lifeline;
};

// On the loopback address if rank 0's is one, and else on all.
Listener ListenForRanks(const Placement& placement);

// Returns the links of rank 1 and up. Whatever else connects is turned away, and delays nobody.
std::vector<Link> AdmitRanks(const Listener& listener, const Placement& placement,
                             ChildRanks& children);

Link JoinFirstRank(const Placement& placement);

}  // namespace outrider
