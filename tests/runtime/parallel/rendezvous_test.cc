#include "runtime/parallel/rendezvous.h"

#include <boost/test/unit_test.hpp>
#include <future>

#include "tests/support/errors.h"

namespace outrider::test {
namespace {

using namespace std::chrono_literals;

// Rank 0 of three, on a free port of the loopback address.
struct Meeting {
  Meeting() { first.port = listener.Port(); }

  std::future<std::vector<Link>> Admit() {
    return std::async(std::launch::async, [this] { return AdmitRanks(listener, first, children); });
  }

  Placement Rank(int rank) const {
    Placement placement = first;
    placement.rank = rank;
    return placement;
  }

  Socket AcceptOne() const {
    while (!HasInput(listener, 1s)) continue;
    return listener.Accept();
  }

  Placement first = {.ranks = 3, .join_timeout = 60s, .key = "key", .purpose = "model"};
  Listener listener = ListenForRanks(first);
  ChildRanks children;
};

char Carry(const Socket& from, const Socket& to, char sent) {
  char received = 0;
  from.Send(&sent, 1);
  to.Receive(&received, 1);
  return received;
}

BOOST_FIXTURE_TEST_SUITE(rendezvous, Meeting)

BOOST_AUTO_TEST_CASE(RanksJoinInAnyOrder) {
  auto admitting = Admit();
  const Link two = JoinFirstRank(Rank(2));
  const Link one = JoinFirstRank(Rank(1));
  const std::vector<Link> links = admitting.get();
  BOOST_TEST(Carry(one.work, links.at(0).work, 'a') == 'a');
  BOOST_TEST(Carry(links.at(1).lifeline, two.lifeline, 'b') == 'b');
}

BOOST_AUTO_TEST_CASE(OthersAreTurnedAwayAndTheJobGoesOn) {
  auto admitting = Admit();
  const Socket silent = Socket::Connect(first.address, first.port);
  const Socket babbling = Socket::Connect(first.address, first.port);
  const std::string noise(1000, 'x');
  babbling.Send(noise.data(), noise.size());

  Placement stranger = Rank(1);
  stranger.key = "other";
  CheckError([&] { JoinFirstRank(stranger); }, {"different jobs", "OUTRIDER_JOB_SECRET"});
  Placement mistaken = Rank(1);
  mistaken.purpose = "other model";
  CheckError([&] { JoinFirstRank(mistaken); }, {"differ in model"});
  CheckError([&] { JoinFirstRank(Rank(3)); }, {"differ in model"});
  const Link one = JoinFirstRank(Rank(1));
  CheckError([&] { JoinFirstRank(Rank(1)); }, {"has joined as that rank"});

  const Link two = JoinFirstRank(Rank(2));
  BOOST_TEST(Carry(one.work, admitting.get().at(0).work, 'a') == 'a');
}

BOOST_AUTO_TEST_CASE(ARankFollowsNoFirstRankThatLacksTheKey) {
  const auto join_with = [&](std::string greeting) {
    auto joining = std::async(std::launch::async, [&] { return JoinFirstRank(Rank(1)); });
    const Socket socket = AcceptOne();
    // Zeros make up the rest of a challenge, and an answer that says welcome.
    greeting.resize(200);
    socket.Send(greeting.data(), greeting.size());
    joining.get();
  };
  CheckError([&] { join_with("Outrider ranks 1"); }, {"different jobs"});
  CheckError([&] { join_with("SSH-2.0"); }, {"another program has that port"});
}

BOOST_AUTO_TEST_CASE(RanksThatNeverComeAreNamed) {
  first.join_timeout = 100ms;
  CheckError([&] { Admit().get(); }, {"ranks 1, 2 of 3 did not join", "0.1 s"});
  // Closes the port.
  listener = ListenForRanks({});
  CheckError([&] { JoinFirstRank(Rank(1)); }, {"rank 1 cannot join", "no answer within 0.1 s"});
}

BOOST_AUTO_TEST_CASE(ARankThatEndsEarlyEndsTheWait) {
  auto admitting = Admit();
  JoinFirstRank(Rank(2));
  CheckError([&] { admitting.get(); }, {"rank 2 ended"});

  first.children = 1;
  children.Start(first, {{"/bin/sh", "-c", "read code; exit $code"}, "7\n"});
  CheckError([&] { Admit().get(); }, {"rank 1 exited with code 7"});
}

BOOST_AUTO_TEST_CASE(ATakenPortIsRefusedWithTheSetting) {
  CheckError([&] { ListenForRanks(first); }, {"in use", "master_port"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
