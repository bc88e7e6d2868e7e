#pragma once

#include <memory>
#include <vector>

#include "runtime/exchange.h"
#include "runtime/parallel/socket.h"

namespace outrider {

// The CPU device's exchange, in which everything passes through rank 0. That rank's `sockets` lead
// to rank 1 and up, and another's one socket to rank 0. They must outlive it.
std::unique_ptr<Exchange> MakeSocketExchange(std::vector<const Socket*> sockets, int rank,
                                             int ranks);

}  // namespace outrider
