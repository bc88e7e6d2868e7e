#include "server/http/http_server.h"

#include <boost/test/unit_test.hpp>
#include <future>

#include "tests/server/http/raw_client.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using test::Post;
using test::RawClient;
using namespace std::chrono_literals;

class TestHandler : public HttpHandler {
 public:
  void Handle(const HttpRequest& request, const std::shared_ptr<HttpReply>& reply) override {
    if (request.path == "/events") {
      reply->BeginEvents();
      reply->SendEvent("one");
      reply->Post([reply] { reply->EndEvents(); });
    } else if (request.path == "/flood") {
      reply->OnLeave([this] { left_.set_value(); });
      reply->BeginEvents();
      // More than the kernel's buffers hold.
      reply->SendEvent(std::string(size_t{32} << 20, 'x'));
    } else {
      reply->Send(200, fmt::format("<{} {}>", request.path, request.body));
    }
  }

  void Refuse(int status, const std::string& reason, HttpReply& reply) override {
    reply.Send(status, reason);
  }

  bool SeesAClientLeave() { return left_.get_future().wait_for(60s) == std::future_status::ready; }

 private:
  std::promise<void> left_;
};

struct RunningServer {
  explicit RunningServer(std::chrono::milliseconds timeout = 1h)
      : server({.port = 0, .body_limit = 100'000, .timeout = timeout}) {
    server.Start(handler);
  }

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
}

BOOST_AUTO_TEST_CASE(ClientsThatStallAreDropped) {
  RunningServer running(100ms);
  BOOST_TEST(running.Exchange("POST /a HT").empty());
  BOOST_TEST(running.Exchange("POST /a HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf").empty());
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

}  // namespace
}  // namespace outrider
