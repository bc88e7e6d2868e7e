#include "server/openai/api.h"

#include <boost/test/unit_test.hpp>
#include <future>
#include <set>
#include <thread>

#include "outrider/error.h"
#include "server/http/http_server.h"
#include "tests/server/http/raw_client.h"
#include "tests/server/openai/byte_model.h"

namespace outrider {
namespace {

using test::RawClient;
using namespace std::chrono_literals;

// An engine whose requests never end. Unless they only queue, each gets "ab" at every step.
struct FakeEngine {
  EngineCalls Calls() {
    return {.add = [this](const Request& request) { Add(request.id); },
            .cancel = [this](RequestId id) { Cancel(id); },
            .has_work = [this] { return !ids.empty(); },
            .step = [this] { return Step(); }};
  }

  void Add(RequestId id) {
    ids.insert(id);
    added.set_value();
  }

  void Cancel(RequestId id) {
    if (ids.erase(id) > 0) cancelled.set_value();
  }

  std::vector<Progress> Step() const {
    std::this_thread::sleep_for(1ms);
    if (broken) throw DeviceError("the device is lost");
    if (only_queues) return {};
    return {{.id = *ids.begin(), .tokens = {'a', 'b'}}};
  }

  std::set<RequestId> ids;
  std::atomic<bool> only_queues = false;
  std::atomic<bool> broken = false;
  std::promise<void> added;
  std::promise<void> cancelled;
};

bool Happens(std::promise<void>& event) {
  return event.get_future().wait_for(60s) == std::future_status::ready;
}

struct Stack {
  Stack() { server.Start(api); }
  ~Stack() {
    loop.Stop();
    healthy.wait();
    server.Stop();
  }

  void Submit(RawClient& client, std::string_view members) {
    client.Send(test::Post("/v1/completions", fmt::format(R"({{"prompt": "p", {}}})", members)));
    BOOST_REQUIRE(Happens(engine.added));
  }

  std::string Status(const std::string& request) const {
    RawClient client(server.Port());
    client.Send(request);
    client.ReadThrough("HTTP/1.1 ");
    return client.ReadThrough("\r\n").substr(0, 3);
  }

  FakeEngine engine;
  const TextModel model = test::ByteModel(64);
  HttpServer server{{.port = 0}};
  EngineLoop loop{engine.Calls(), std::bind_front(&HttpServer::Post, &server)};
  Api api{{.served = {"m"}, .root = "m"}, model, loop};
  std::shared_future<bool> healthy = std::async(std::launch::async, &EngineLoop::Run, &loop);
};

BOOST_AUTO_TEST_CASE(AClientThatLeavesCancelsItsRequest) {
  for (const bool stream : {false, true}) {
    for (const bool queued : {false, true}) {
      Stack stack;
      stack.engine.only_queues = queued;
      {
        RawClient client(stack.server.Port());
        stack.Submit(client, fmt::format(R"("stream": {})", stream));
      }
      BOOST_TEST(Happens(stack.engine.cancelled), "stream " << stream << ", queued " << queued);
    }
  }
}

BOOST_FIXTURE_TEST_CASE(AStopStringCancelsItsRequest, Stack) {
  RawClient client(server.Port());
  Submit(client, R"("stop": "ba")");
  client.ReadThrough(R"("finish_reason":"stop","text":"a")");
  client.ReadThrough(R"("completion_tokens":3,)");
  BOOST_TEST(Happens(engine.cancelled));
}

BOOST_AUTO_TEST_CASE(AFailedStepFailsClientsAndHealth) {
  for (const bool stream : {false, true}) {
    Stack stack;
    const std::string health = "GET /health HTTP/1.1\r\n\r\n";
    BOOST_TEST(stack.Status(health) == "200");
    RawClient client(stack.server.Port());
    stack.Submit(client, fmt::format(R"("stream": {})", stream));
    stack.engine.broken = true;
    const std::string response =
        client.ReadThrough(R"({"error":{"message":"the engine has failed: the device is lost")");
    BOOST_TEST(response.starts_with(stream ? "HTTP/1.1 200" : "HTTP/1.1 503"));
    if (stream) client.ReadThrough("data: [DONE]");

    BOOST_TEST(stack.Status(health) == "503");
    BOOST_TEST(stack.Status(test::Post("/v1/completions", R"({"prompt": "p"})")) == "503");
    stack.loop.Stop();
    BOOST_TEST(!stack.healthy.get());
  }
}

BOOST_FIXTURE_TEST_CASE(StoppingTellsWaitingClients, Stack) {
  RawClient client(server.Port());
  Submit(client, R"("stream": false)");
  loop.Stop();
  BOOST_TEST(client.ReadThrough("shutting down").starts_with("HTTP/1.1 503"));
  BOOST_TEST(healthy.get());
}

BOOST_FIXTURE_TEST_CASE(WrongRoutesMethodsAndBodiesHaveTheirStatus, Stack) {
  BOOST_TEST(Status("GET /v2 HTTP/1.1\r\n\r\n") == "404");
  BOOST_TEST(Status("GET /v1/completions HTTP/1.1\r\n\r\n") == "405");
  BOOST_TEST(Status(test::Post("/v1/completions", R"({"model": "x", "prompt": "p"})")) == "404");
  for (const std::string& body : {std::string(), std::string("{"), std::string("[]"),
                                  std::string("{\"prompt\": \"\xFF\"}"), std::string(9999, '[')}) {
    BOOST_TEST(Status(test::Post("/v1/completions", body)) == "400");
  }
}

}  // namespace
}  // namespace outrider
