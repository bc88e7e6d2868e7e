#include "runtime/parallel/rendezvous.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <cstdint>
#include <deque>
#include <thread>

#include "outrider/error.h"
#include "runtime/parallel/job_key.h"

namespace outrider {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kPollInterval = 50ms;
constexpr auto kFirstReport = 3s;
constexpr auto kHandshakeTimeout = 10s;
constexpr size_t kMostCallers = 256;
constexpr Digest kProtocol = {"Outrider ranks 1"};

// The handshake's three messages. They have a fixed size, since a stranger may be sending them.

struct Challenge {
  Digest protocol = kProtocol;
  Digest nonce = {};
};

struct Claim {
  int32_t rank = 0;
  int32_t is_lifeline = 0;
  Digest purpose = {};
  Digest nonce = {};
  Digest signature = {};
};

enum class Verdict : int32_t { kWelcome, kOtherJob, kOtherPurpose, kRankTaken };

struct Answer {
  Verdict verdict = Verdict::kOtherJob;
  Digest signature = {};
};

template <typename Message>
std::string BytesOf(const Message& message) {
  return {reinterpret_cast<const char*>(&message), sizeof(message)};
}

Digest SignClaim(const Placement& placement, const Challenge& challenge, Claim claim) {
  claim.signature = {};
  return Sign(placement.key, "claim" + BytesOf(challenge) + BytesOf(claim));
}

Digest SignAnswer(const Placement& placement, const Claim& claim, Verdict verdict) {
  return Sign(placement.key, "answer" + BytesOf(claim) + BytesOf(verdict));
}

const char* Explain(Verdict verdict) {
  if (verdict == Verdict::kOtherPurpose) {
    return "the two differ in model, revision, tensor_parallel_size or Outrider's version";
  }
  if (verdict == Verdict::kRankTaken) return "another process has joined as that rank";
  return "the two are of different jobs, or have different secrets; machines that share no home "
         "folder need the same OUTRIDER_JOB_SECRET";
}

double Seconds(std::chrono::milliseconds time) { return time.count() / 1000.0; }

class Admission {
 public:
  Admission(const Listener& listener, const Placement& placement)
      : listener_(listener), placement_(placement), links_(placement.ranks - 1) {}

  std::vector<int> MissingRanks() const {
    std::vector<int> missing;
    for (int i = 0; i < std::ssize(links_); ++i) {
      if (!links_[i].work.IsOpen() || !links_[i].lifeline.IsOpen()) missing.push_back(i + 1);
    }
    return missing;
  }

  // Deals with whatever happens within a tick.
  void Attend() {
    std::vector<int> descriptors;
    descriptors.reserve(links_.size() + callers_.size() + 1);
    for (const Link& link : links_) descriptors.push_back(link.lifeline.Number());
    for (const Caller& caller : callers_) descriptors.push_back(caller.socket.Number());
    descriptors.push_back(listener_.Number());
    for (const size_t index : WaitForInput(descriptors, kPollInterval)) {
      if (index < links_.size()) {
        throw Error(fmt::format("rank {} ended while others were awaited", index + 1));
      }
      if (index + 1 == descriptors.size()) {
        Greet();
      } else {
        Hear(callers_[index - links_.size()]);
      }
    }
    std::erase_if(callers_, [](const Caller& caller) { return !caller.socket.IsOpen(); });
    if (callers_.size() > kMostCallers) callers_.pop_front();
  }

  std::vector<Link> TakeLinks() { return std::move(links_); }

 private:
  struct Caller {
    Socket socket;
    Challenge challenge;
    Claim claim;
    size_t received_bytes = 0;
  };

  void Greet() {
    Caller caller = {.challenge = {.nonce = RandomDigest()}};
    try {
      caller.socket = listener_.Accept();
      caller.socket.Send(&caller.challenge, sizeof(Challenge));
      callers_.push_back(std::move(caller));
    } catch (const Error& error) {
      spdlog::debug("A caller left at once: {}", error.what());
    }
  }

  void Hear(Caller& caller) {
    try {
      caller.received_bytes +=
          caller.socket.ReceiveSome(reinterpret_cast<char*>(&caller.claim) + caller.received_bytes,
                                    sizeof(Claim) - caller.received_bytes);
      if (caller.received_bytes < sizeof(Claim)) return;
      Decide(caller);
    } catch (const Error& error) {
      spdlog::debug("A caller left before it had joined: {}", error.what());
    }
    caller.socket = Socket();
  }

  void Decide(Caller& caller) {
    Answer answer = {Judge(caller)};
    if (answer.verdict != Verdict::kOtherJob) {
      answer.signature = SignAnswer(placement_, caller.claim, answer.verdict);
    }
    if (answer.verdict != Verdict::kWelcome) {
      spdlog::warn("Refused a rank from {}: {}", caller.socket.PeerAddress(),
                   Explain(answer.verdict));
    }
    caller.socket.Send(&answer, sizeof(answer));
    if (answer.verdict != Verdict::kWelcome) return;
    if (caller.claim.is_lifeline != 0) caller.socket.KeepAlive();
    PlaceOf(caller.claim) = std::move(caller.socket);
  }

  Verdict Judge(const Caller& caller) {
    const Claim& claim = caller.claim;
    if (!SameDigest(claim.signature, SignClaim(placement_, caller.challenge, claim))) {
      return Verdict::kOtherJob;
    }
    if (claim.purpose != Sign("purpose", placement_.purpose) || claim.rank < 1 ||
        claim.rank >= placement_.ranks) {
      return Verdict::kOtherPurpose;
    }
    return PlaceOf(claim).IsOpen() ? Verdict::kRankTaken : Verdict::kWelcome;
  }

  Socket& PlaceOf(const Claim& claim) {
    Link& link = links_[claim.rank - 1];
    return claim.is_lifeline != 0 ? link.lifeline : link.work;
  }

  const Listener& listener_;
  const Placement& placement_;
  std::vector<Link> links_;
  std::deque<Caller> callers_;
};

Socket Reach(const Placement& placement) {
  const Clock::time_point start = Clock::now();
  for (bool reported = placement.is_child;; std::this_thread::sleep_for(kPollInterval)) {
    try {
      return Socket::Connect(placement.address, placement.port);
    } catch (const Error& error) {
      if (Clock::now() > start + placement.join_timeout) {
        throw Error(fmt::format("no answer within {:g} s: {}", Seconds(placement.join_timeout),
                                error.what()));
      }
      if (Clock::now() > start + kFirstReport && !std::exchange(reported, true)) {
        spdlog::info("Waiting for rank 0 at {}, port {}: {}", placement.address, placement.port,
                     error.what());
      }
    }
  }
}

Socket Introduce(Socket socket, const Placement& placement, bool is_lifeline) {
  socket.SetTimeout(kHandshakeTimeout);
  Challenge challenge;
  socket.Receive(&challenge, sizeof(challenge));
  if (challenge.protocol != kProtocol) throw Error("another program has that port");
  Claim claim = {placement.rank, is_lifeline ? 1 : 0, Sign("purpose", placement.purpose),
                 RandomDigest()};
  claim.signature = SignClaim(placement, challenge, claim);
  socket.Send(&claim, sizeof(claim));
  Answer answer;
  socket.Receive(&answer, sizeof(answer));
  if (!SameDigest(answer.signature, SignAnswer(placement, claim, answer.verdict))) {
    answer.verdict = Verdict::kOtherJob;
  }
  if (answer.verdict != Verdict::kWelcome) throw Error(Explain(answer.verdict));
  socket.SetTimeout(0s);
  if (is_lifeline) socket.KeepAlive();
  return socket;
}

}  // namespace

Listener ListenForRanks(const Placement& placement) {
  // A machine's own name often resolves to a loopback address there, so only these count as one.
  std::string host = placement.address == "localhost" ? "127.0.0.1" : placement.address;
  if (!host.starts_with("127.") && host != "::1") host.clear();
  try {
    return {host, placement.port};
  } catch (const Error& error) {
    throw Error(fmt::format("cannot listen for the other ranks on port {}: {}; set master_port",
                            placement.port, error.what()));
  }
}

std::vector<Link> AdmitRanks(const Listener& listener, const Placement& placement,
                             ChildRanks& children) {
  Admission admission(listener, placement);
  const Clock::time_point start = Clock::now();
  for (bool reported = false;; admission.Attend()) {
    const std::vector<int> missing = admission.MissingRanks();
    if (missing.empty()) return admission.TakeLinks();
    children.RequireRunning();
    const std::string who =
        fmt::format("rank{} {}", missing.size() > 1 ? "s" : "", fmt::join(missing, ", "));
    if (Clock::now() > start + placement.join_timeout) {
      throw Error(fmt::format("{} of {} did not join on port {} within {:g} s", who,
                              placement.ranks, listener.Port(), Seconds(placement.join_timeout)));
    }
    if (Clock::now() > start + kFirstReport && !std::exchange(reported, true)) {
      spdlog::info("Waiting on port {} for {} of {}", listener.Port(), who, placement.ranks);
    }
  }
}

Link JoinFirstRank(const Placement& placement) {
  try {
    // The lifeline first: rank 0 notices when that one is lost.
    Socket lifeline = Introduce(Reach(placement), placement, /*is_lifeline=*/true);
    return {Introduce(Socket::Connect(placement.address, placement.port), placement,
                      /*is_lifeline=*/false),
            std::move(lifeline)};
  } catch (const Error& error) {
    throw Error(fmt::format("rank {} cannot join rank 0 at {}, port {}: {}", placement.rank,
                            placement.address, placement.port, error.what()));
  }
}

}  // namespace outrider
