// On threads that stand in for ranks. NCCL's exchange needs processes, and is in ranks_test.cc.
#include "runtime/parallel/collectives.h"

#include <sys/socket.h>

#include <boost/test/unit_test.hpp>
#include <functional>
#include <future>

#include "runtime/cpu/cpu_device.h"
#include "runtime/parallel/socket_exchange.h"
#include "tests/support/device_data.h"

namespace outrider::test {
namespace {

using Work = std::function<HostMatrix(Collectives&, int rank)>;

Matrix View(HostMatrix& host) {
  return {host.values.data(), DType::kFloat32, host.rows, host.columns, host.columns};
}

HostMatrix PartOfRank(int rank, int rows, int columns) {
  return RandomMatrix(rows, columns, {static_cast<uint64_t>(rank), 0, 1});
}

std::vector<HostMatrix> OnRanks(int ranks, size_t scratch_bytes, const Work& work) {
  std::vector<Socket> ends(size_t{2} * ranks);
  std::vector<std::vector<const Socket*>> sockets(ranks);
  for (int rank = 1; rank < ranks; ++rank) {
    int pair[2];
    BOOST_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    sockets[0].push_back(&(ends[rank] = Socket(pair[0])));
    sockets[rank].push_back(&(ends[ranks + rank] = Socket(pair[1])));
  }
  std::vector<std::future<HostMatrix>> running(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    running[rank] = std::async(std::launch::async, [&, rank] {
      const auto device = MakeCpuDevice(1);
      const auto exchange = MakeSocketExchange(sockets[rank], rank, ranks);
      Collectives collectives(*device, *exchange, scratch_bytes);
      return work(collectives, rank);
    });
  }
  std::vector<HostMatrix> results(ranks);
  for (int rank = 0; rank < ranks; ++rank) results[rank] = running[rank].get();
  return results;
}

HostMatrix SideBySide(int ranks, int rows, int width, int columns) {
  HostMatrix whole(rows, columns);
  for (int rank = 0; rank < ranks; ++rank) {
    const HostMatrix part = PartOfRank(rank, rows, width);
    for (int row = 0; row < rows; ++row) {
      for (int column = rank * width; column < std::min(columns, (rank + 1) * width); ++column) {
        whole[row][column] = part[row][column % width];
      }
    }
  }
  return whole;
}

BOOST_AUTO_TEST_SUITE(collectives)

BOOST_AUTO_TEST_CASE(ASumIsInRankOrderWhicheverWayItTravels) {
  constexpr int kColumns = 96;
  constexpr int kMostRows = 7;
  for (const int ranks : {2, 3, 4}) {
    // The scratch memory holds all ranks' parts of one row, and not of the most.
    for (const int rows : {1, kMostRows}) {
      HostMatrix expected(rows, kColumns);
      for (int rank = 0; rank < ranks; ++rank) {
        std::ranges::transform(expected.values, PartOfRank(rank, rows, kColumns).values,
                               expected.values.begin(), std::plus());
      }
      const Work sum = [&](Collectives& collectives, int rank) {
        HostMatrix own = PartOfRank(rank, rows, kColumns);
        collectives.Sum(View(own));
        return own;
      };
      for (const HostMatrix& result :
           OnRanks(ranks, sizeof(float) * 2 * kMostRows * kColumns, sum)) {
        CheckIdentical("the sum", result, expected);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(PartsAreJoinedOnEveryRank) {
  const Work join = [](Collectives& collectives, int rank) {
    HostMatrix own = PartOfRank(rank, 5, 16);
    HostMatrix whole(5, 48);
    collectives.Join(View(own), View(whole));
    return whole;
  };
  for (const HostMatrix& result : OnRanks(3, sizeof(float) * 5 * 48, join)) {
    CheckIdentical("the whole", result, SideBySide(3, 5, 16, 48));
  }
}

BOOST_AUTO_TEST_CASE(TheFirstRankJoinsMoreRowsThanItsScratchHolds) {
  const Work join = [](Collectives& collectives, int rank) {
    HostMatrix own = PartOfRank(rank, 5, 16);
    HostMatrix whole(5, 43);
    collectives.JoinOnFirst(View(own), View(whole));
    return whole;
  };
  CheckIdentical("the whole", OnRanks(3, sizeof(float) * 2 * 48, join).front(),
                 SideBySide(3, 5, 16, 43));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
