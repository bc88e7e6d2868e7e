#include "server/api/http/http_server.h"

#include <boost/test/unit_test.hpp>
#include <future>
#include <list>

#include "server/api/http/server_sent_event.h"
#include "tests/server/api/http/raw_client.h"
#include "tests/support/errors.h"
#include "tests/support/mutations.h"
#include "tests/support/wait_until.h"

namespace outrider {
namespace {

using test::Post;
using test::RawClient;
using test::WaitUntil;
using namespace std::chrono_literals;

class TestHandler : public HttpHandler {
 public:
  std::optional<HttpRefusal> Screen(const HttpRequest& request) override {
    if (request.surplus) return HttpRefusal{503, "surplus"};
    if (request.path == "/closed") return HttpRefusal{401, "closed"};
    return std::nullopt;
  }

  void Handle(HttpRequest request, const std::shared_ptr<HttpReply>& reply) override {
    if (request.path == "/events") {
      reply->BeginEvents();
      reply->SendEvents(ServerSentEvent("one"));
      reply->Post([reply] { reply->EndEvents(); });
    } else if (request.path == "/flood") {
      reply->OnLeave([this] { left_.set_value(); });
      reply->BeginEvents();
      // More than the kernel's buffers hold.
      reply->SendEvents(ServerSentEvent(std::string(size_t{32} << 20, 'x')));
    } else if (request.path == "/many") {
      reply->OnLeave([this] { left_.set_value(); });
      reply->BeginEvents();
      SendMany(reply, 1000);
    } else if (request.path == "/header") {
      reply->AddHeader("X-Body", request.body);
      reply->Offload(0, [reply] { reply->Post([reply] { reply->SendJson(200, "{}"); }); });
    } else if (request.path == "/hold") {
      reply->Offload(request.body.size(), [this, reply, claim = request.claim] {
        holds.wait(true);
        reply->Post([reply] { reply->SendJson(200, "{}"); });
      });
    } else if (request.path == "/large") {
      reply->Send(200, std::string(size_t{32} << 20, 'x'), "text/plain");
    } else {
      reply->Send(200, fmt::format("<{} {}>", request.path, request.body), "text/plain");
    }
  }

  void Refuse(const HttpRequest& /*request*/, const HttpRefusal& refusal,
              HttpReply& reply) override {
    reply.Send(refusal.status, refusal.reason, "text/plain");
  }

  void Release() {
    holds = false;
    holds.notify_all();
  }

  std::atomic<bool> holds = true;

  bool SeesAClientLeave() { return left_.get_future().wait_for(60s) == std::future_status::ready; }

 private:
  // `events` come to more than the kernel's buffers and the backlog hold.
  static void SendMany(const std::shared_ptr<HttpReply>& reply, int events) {
    reply->SendEvents(ServerSentEvent(std::string(64 << 10, 'x')));
    if (events > 0) reply->Post([reply, events] { SendMany(reply, events - 1); });
  }

  std::promise<void> left_;
};

struct RunningServer {
  explicit RunningServer(std::chrono::milliseconds timeout = 1h, int connection_limit = 1000)
      : RunningServer(HttpOptions{.port = 0,
                                  .body_limit = 100'000,
                                  .connection_limit = connection_limit,
                                  .timeout = timeout}) {}
  explicit RunningServer(const HttpOptions& options) : server(options) { server.Start(handler); }
  ~RunningServer() { handler.Release(); }

  std::string Exchange(std::string_view request) const {
    RawClient client(server.Port());
    client.Send(request);
    return client.ReadToEnd();
  }

  TestHandler handler;
  HttpServer server;
};

BOOST_AUTO_TEST_CASE(ThePortIsTakenEarlyButOpensAtStart) {
  TestHandler handler;
  HttpServer server({.port = 0});
  BOOST_TEST(server.Url() == fmt::format("http://127.0.0.1:{}", server.Port()));
  BOOST_TEST(!RawClient(server.Port()).Connected());
  server.Start(handler);
  BOOST_TEST(RawClient(server.Port()).Connected());
  test::CheckError([&] { HttpServer({.port = server.Port()}); },
                   {std::to_string(server.Port()), "in use"});
  test::CheckError([] { HttpServer({.port = 65536}); }, {"65536"});
}

BOOST_FIXTURE_TEST_CASE(OneConnectionServesRequestsInTurn, RunningServer) {
  RawClient client(server.Port());
  client.Send(Post("/a?query", "1"));
  BOOST_TEST(client.ReadThrough("</a 1>").starts_with("HTTP/1.1 200 OK\r\n"));
  client.Send(Post("/events", "") + "HEAD /c HTTP/1.1\r\nConnection: close\r\n\r\n");
  client.ReadThrough("Transfer-Encoding: chunked\r\n\r\nb\r\ndata: one\n\n\r\n0\r\n\r\n");
  BOOST_TEST(client.ReadToEnd().ends_with("Content-Length: 5\r\nConnection: close\r\n\r\n"));
}

BOOST_FIXTURE_TEST_CASE(AnOldClientGetsEventsWithoutChunks, RunningServer) {
  BOOST_TEST(Exchange("POST /events HTTP/1.0\r\n\r\n").ends_with("close\r\n\r\ndata: one\n\n"));
}

BOOST_FIXTURE_TEST_CASE(AnExpectedContinueComesBeforeTheBody, RunningServer) {
  RawClient client(server.Port());
  client.Send("POST /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
  BOOST_TEST(client.ReadThrough("\r\n\r\n") == "HTTP/1.1 100 Continue\r\n\r\n");
  client.Send("hi");
  client.ReadThrough("</a hi>");
}

BOOST_FIXTURE_TEST_CASE(UnreadableRequestsAreRefused, RunningServer) {
  BOOST_TEST(Exchange("not http\r\n\r\n").starts_with("HTTP/1.1 400 "));
  BOOST_TEST(Exchange(Post("/a", std::string(100'001, 'x'))).starts_with("HTTP/1.1 413 "));
  BOOST_TEST(Exchange("POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nfffff\r\n")
                 .starts_with("HTTP/1.1 413 "));
  BOOST_TEST(Exchange("GET /" + std::string(70'000, 'a') + " HTTP/1.1\r\n\r\n")
                 .starts_with("HTTP/1.1 431 "));
}

BOOST_FIXTURE_TEST_CASE(AChunksExtensionsAndTheTrailerAreLimitedToo, RunningServer) {
  const std::string start =
      "POST /a HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n";
  for (const auto& [size, status] : {std::pair{100, "HTTP/1.1 200 "}, {200'000, "HTTP/1.1 431 "}}) {
    const std::string filler(size, 'a');
    BOOST_TEST(
        Exchange(fmt::format("{}1;a={}\r\nx\r\n0\r\n\r\n", start, filler)).starts_with(status));
    BOOST_TEST(Exchange(fmt::format("{}0\r\nA: {}\r\n\r\n", start, filler)).starts_with(status));
  }
}

BOOST_AUTO_TEST_CASE(ClientsThatStallAreDropped) {
  RunningServer running(100ms);
  BOOST_TEST(running.Exchange("").empty());
  for (const char* start : {"POST /a HT", "POST /a HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf"}) {
    BOOST_TEST(running.Exchange(start).starts_with("HTTP/1.1 408 "));
  }
}

BOOST_FIXTURE_TEST_CASE(ARequestIsScreenedBeforeItsBodyComes, RunningServer) {
  BOOST_TEST(
      Exchange("POST /closed HTTP/1.1\r\nContent-Length: 9\r\n\r\n").starts_with("HTTP/1.1 401 "));
}

BOOST_FIXTURE_TEST_CASE(AHeaderCannotBeBrokenOutOf, RunningServer) {
  RawClient client(server.Port());
  client.Send(Post("/header", "a\r\nSet-Cookie: é"));
  client.ReadThrough("\r\nX-Body: a%0D%0ASet-Cookie: %C3%A9\r\n");
}

BOOST_AUTO_TEST_CASE(ConnectionsPastTheLimitAreSurplusUntilOthersClose) {
  RunningServer running(1h, 2);
  std::list<RawClient> clients;
  for (int i = 0; i < 2; ++i) {
    clients.emplace_back(running.server.Port()).Send(Post("/a", "1"));
    clients.back().ReadThrough("</a 1>");
  }
  const std::string request = "GET /a HTTP/1.0\r\n\r\n";
  BOOST_TEST(running.Exchange(request).starts_with("HTTP/1.1 503 "));
  clients.clear();
  WaitUntil([&] { return running.Exchange(request).starts_with("HTTP/1.1 200 "); });
}

BOOST_FIXTURE_TEST_CASE(AClientThatFallsTooFarBehindCountsAsGone, RunningServer) {
  const RawClient client(server.Port());
  client.Send(Post("/many", ""));
  BOOST_TEST(handler.SeesAClientLeave());
}

BOOST_FIXTURE_TEST_CASE(DamagedRequestsGetAResponseOrAClosedConnection, RunningServer) {
  constexpr std::string_view kWords[] = {"\r\n",
                                         "\n",
                                         ": ",
                                         "-1",
                                         "99999999999999999999",
                                         "Content-Length: 3\r\n",
                                         "Transfer-Encoding: chunked\r\n",
                                         "Expect: 100-continue\r\n",
                                         "Connection: close\r\n"};
  const std::string samples[] = {
      Post("/a?b", "body") + Post("/events", ""),
      "POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"};
  test::Dice dice;
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    RawClient client(server.Port());
    client.Send(test::MutateText(samples[trial % 2], kWords, dice));
    client.EndSending();
    const std::string response = client.ReadToEnd();
    BOOST_TEST_REQUIRE((response.empty() || response.starts_with("HTTP/1.1 ")), response);
    refused += response.starts_with("HTTP/1.1 400 ") ? 1 : 0;
  }
  BOOST_TEST(refused > 100);
  BOOST_TEST(Exchange("GET /a HTTP/1.0\r\n\r\n").ends_with("</a >"));
}

BOOST_AUTO_TEST_CASE(AClientThatStopsReadingCountsAsGone) {
  RunningServer running(1s);
  const RawClient client(running.server.Port());
  client.Send(Post("/flood", ""));
  BOOST_TEST(running.handler.SeesAClientLeave());
}

BOOST_FIXTURE_TEST_CASE(ASlowReaderHoldsNobodyUp, RunningServer) {
  {
    RawClient slow(server.Port());
    slow.Send(Post("/flood", ""));
    slow.ReadThrough("data: x");
    BOOST_TEST(Exchange("GET /a HTTP/1.0\r\n\r\n").ends_with("</a >"));
  }
  BOOST_TEST(handler.SeesAClientLeave());
}

BOOST_AUTO_TEST_CASE(LargeBodiesLeaveMemoryAndThreadsToSmallOnes) {
  constexpr size_t kLarge = 3 << 20;
  const HttpOptions options = {.port = 0, .body_memory = MemoryBudget(32 << 20)};
  RunningServer running(options);
  const std::string large = Post("/hold", std::string(kLarge, 'x'));
  std::list<RawClient> held;
  for (int i = 0; i < 9; ++i) held.emplace_back(running.server.Port()).Send(large);
  WaitUntil([&] { return options.body_memory.Used() > 9 * kLarge; });

  BOOST_TEST(running.Exchange(large).starts_with("HTTP/1.1 503 "));
  const std::string chunked =
      fmt::format("POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{}", kLarge,
                  std::string(kLarge, 'x'));
  BOOST_TEST(running.Exchange(chunked).ends_with("memory for bodies is full: try again soon"));
  RawClient small(running.server.Port());
  small.Send(Post("/header", "a"));
  BOOST_TEST(small.ReadThrough("{}").starts_with("HTTP/1.1 200 "));

  running.handler.Release();
  for (RawClient& client : held) BOOST_TEST(client.ReadThrough("{}").starts_with("HTTP/1.1 200 "));
  WaitUntil([&] { return options.body_memory.Used() == 0; });
}

BOOST_AUTO_TEST_CASE(AReplyCountsUntilItIsReadAndStreamsCannotPassTheBudget) {
  const HttpOptions options = {
      .port = 0, .backlog_limit = 1 << 30, .reply_memory = MemoryBudget(40 << 20)};
  RunningServer running(options);
  {
    RawClient slow(running.server.Port());
    slow.Send(Post("/large", ""));
    slow.ReadThrough("\r\n\r\nx");
    BOOST_TEST(options.reply_memory.Used() == 32U << 20);
    const RawClient stream(running.server.Port());
    stream.Send(Post("/many", ""));
    BOOST_TEST(running.handler.SeesAClientLeave());
  }
  WaitUntil([&] { return options.reply_memory.Used() == 0; });
}

}  // namespace
}  // namespace outrider
