// The server around a stand-in for the engine, whose timing a test controls.
#include "server/api/service.h"

#include <boost/test/unit_test.hpp>
#include <future>
#include <set>
#include <thread>

#include "outrider/error.h"
#include "tests/server/api/dialects/byte_model.h"
#include "tests/server/api/http/raw_client.h"
#include "tests/support/wait_until.h"

namespace outrider {
namespace {

using test::RawClient;
using test::WaitUntil;
using namespace std::chrono_literals;

// Unless requests only queue, each gets "ab" at every step, until it is told to end them.
struct FakeEngine {
  EngineCalls Calls() {
    return {.add =
                [this](const RequestGroup& request) {
                  for (int i = 0; i < request.Size(); ++i) ids.insert(request.common.id + i);
                  priority = request.common.priority;
                  Count();
                },
            .cancel =
                [this](RequestId id) {
                  ids.erase(id);
                  Count();
                },
            .has_work = [this] { return !ids.empty(); },
            .step = [this](const auto& /*take_arrivals*/) { return Step(); },
            .last_step = [] { return StepSummary(); },
            .stats = [] { return EngineStats(); }};
  }

  void Count() { held = static_cast<int>(ids.size()); }

  std::vector<Progress> Step() {
    ++steps;
    std::this_thread::sleep_for(1ms);
    stalls.wait(true);
    if (broken) throw DeviceError("the device is lost");
    std::vector<Progress> step;
    if (only_queues) return step;
    const std::optional<EndReason> end = ends ? std::optional(EndReason::kLength) : std::nullopt;
    for (const RequestId id : ids) {
      step.push_back({.id = id, .tokens = {'a', 'b'}, .end = end});
      if (scored_tokens == 0) continue;
      step.back().tokens.resize(scored_tokens, 'a');
      step.back().logprobs.resize(scored_tokens);
    }
    if (end) ids.clear();
    Count();
    return step;
  }

  void Resume() {
    stalls = false;
    stalls.notify_all();
  }

  std::set<RequestId> ids;
  std::atomic<int> held = 0;
  std::atomic<int> steps = 0;
  // Of the last request.
  std::atomic<int> priority = 0;
  // If not 0, a step has this many tokens, with logprobs.
  std::atomic<int> scored_tokens = 0;
  std::atomic<bool> only_queues = false;
  std::atomic<bool> ends = false;
  std::atomic<bool> stalls = false;
  std::atomic<bool> broken = false;
};

ServerSettings UsualSettings() {
  return {.http = {.port = 0},
          .api = {.model_names = {"m"}},
          .shutdown_timeout = 0ms,
          .log_requests = false};
}

std::string Get(std::string_view path, std::string_view header = "A: b") {
  return fmt::format("GET {} HTTP/1.1\r\n{}\r\n\r\n", path, header);
}

std::string Completion(std::string_view members = R"("n": 1)") {
  return test::Post("/v1/completions", fmt::format(R"({{"prompt": "p", {}}})", members));
}

struct Stack {
  explicit Stack(const ServerSettings& settings = UsualSettings(),
                 TextModel text = test::ByteModel(64))
      : model(std::move(text)),
        server(settings.http),
        service(settings, server, engine.Calls(),
                {.limits = {.pass = {.requests = 2, .context = 64}}, .pages = 8}, model) {
    service.Start();
    healthy = std::async(std::launch::async, &Service::Run, &service);
  }
  ~Stack() {
    engine.Resume();
    service.Drain();
    healthy.wait();
  }

  void Submit(RawClient& client, std::string_view members, int held = 1) const {
    client.Send(Completion(members));
    WaitUntil([&] { return engine.held == held; });
  }

  std::string Header(const std::string& request) const {
    RawClient client(server.Port());
    client.Send(request);
    client.ReadThrough("HTTP/1.1 ");
    return client.ReadThrough("\r\n\r\n");
  }
  int Status(const std::string& request) const { return std::stoi(Header(request)); }

  // Of the first series with this label.
  int Metric(std::string_view label) const {
    RawClient client(server.Port());
    client.Send(Get("/metrics"));
    client.ReadThrough(label);
    client.ReadThrough("} ");
    return std::stoi(client.ReadThrough("\n"));
  }

  FakeEngine engine;
  const TextModel model;
  HttpServer server;
  Service service;
  std::shared_future<bool> healthy;
};

// The step is held until the server has seen the client go, so that no clock decides the count.
BOOST_AUTO_TEST_CASE(AClientThatLeavesCostsNoFurtherStep) {
  for (const bool stream : {false, true}) {
    for (const bool queued : {false, true}) {
      Stack stack;
      stack.engine.only_queues = queued;
      stack.engine.stalls = true;
      {
        RawClient client(stack.server.Port());
        stack.Submit(client, fmt::format(R"("n": 3, "stream": {})", stream), 3);
        WaitUntil([&] { return stack.engine.steps == 1; });
      }
      WaitUntil([&] { return stack.Metric(R"(finished_reason="abort")") == 3; });
      stack.engine.Resume();
      WaitUntil([&] { return stack.engine.held == 0; });
      BOOST_TEST(stack.engine.steps == 1);
    }
  }
}

BOOST_FIXTURE_TEST_CASE(LogprobsCannotPileUpWithoutEnd, Stack) {
  engine.scored_tokens = 20'000;
  RawClient client(server.Port());
  client.Send(Completion(R"("logprobs": 20)"));
  BOOST_TEST(client.ReadThrough("stream them").starts_with("HTTP/1.1 400"));
  WaitUntil([&] { return engine.held == 0; });
}

BOOST_AUTO_TEST_CASE(ABurstOfFirstEventsIsNoBacklog) {
  ServerSettings settings = UsualSettings();
  settings.http.backlog_limit = 4096;
  Stack stack(settings);
  stack.engine.ends = true;
  RawClient client(stack.server.Port());
  client.Send(Completion(R"("n": 128, "stream": true)"));
  client.ReadThrough("data: [DONE]");
}

BOOST_FIXTURE_TEST_CASE(AStopStringCancelsItsRequest, Stack) {
  RawClient client(server.Port());
  client.Send(Completion(R"("stop": "ba")"));
  client.ReadThrough(R"("text":"a","logprobs":null,"finish_reason":"stop","stop_reason":"ba")");
  client.ReadThrough(R"("completion_tokens":3,)");
  WaitUntil([&] { return engine.held == 0; });
}

BOOST_AUTO_TEST_CASE(AFailedStepFailsClientsAndHealth) {
  for (const bool stream : {false, true}) {
    Stack stack;
    BOOST_TEST(stack.Status(Get("/health")) == 200);
    RawClient client(stack.server.Port());
    stack.Submit(client, fmt::format(R"("stream": {})", stream));
    stack.engine.broken = true;
    const std::string response =
        client.ReadThrough(R"({"error":{"message":"the engine has failed: the device is lost")");
    BOOST_TEST(response.starts_with(stream ? "HTTP/1.1 200" : "HTTP/1.1 503"));
    if (stream) client.ReadThrough("data: [DONE]");

    BOOST_TEST(stack.Status(Get("/health")) == 503);
    BOOST_TEST(stack.Status(Completion()) == 503);
    BOOST_TEST(stack.Status(Get("/metrics")) == 200);
    stack.service.Drain();
    BOOST_TEST(!stack.healthy.get());
  }
}

// A stream of each API, with what its clients take as a sign of life, and as a failure.
struct StreamOfAnApi {
  const char* path;
  const char* keep_alive;
  const char* failure;
};

BOOST_AUTO_TEST_CASE(EachApiKeepsItsStreamAliveAndFailsItInItsOwnWords) {
  ServerSettings settings = UsualSettings();
  settings.http.silence_limit = 5ms;
  for (const auto& [path, keep_alive, failure] : std::initializer_list<StreamOfAnApi>{
           {"/v1/chat/completions", ": keep-alive\n\n",
            R"(data: {"error":{"message":"the engine has)"},
           {"/v1/responses", "event: response.in_progress\n",
            R"("error":{"code":"server_error","message":"the engine has)"},
           {"/v1/messages", "event: ping\n",
            R"("error":{"type":"overloaded_error","message":"the engine has)"}}) {
    Stack stack(settings);
    stack.engine.only_queues = true;
    RawClient client(stack.server.Port());
    client.Send(test::Post(path, R"({"stream": true, "max_tokens": 9, "max_output_tokens": 9,
        "input": "hi", "messages": [{"role": "user", "content": "hi"}]})"));
    for (int count = 0; count < 3; ++count) client.ReadThrough(keep_alive);
    stack.engine.broken = true;
    client.ReadThrough(failure);
    BOOST_TEST(!Contains(client.ReadThrough("\r\n0\r\n\r\n"), keep_alive));
  }
}

BOOST_AUTO_TEST_CASE(AStallFailsClientsAndHealthUntilItEnds) {
  ServerSettings settings = UsualSettings();
  settings.stall_timeout = 1s;
  Stack stack(settings);
  stack.engine.stalls = true;
  RawClient client(stack.server.Port());
  client.Send(Completion());
  BOOST_TEST(client.ReadThrough("the engine has stalled").starts_with("HTTP/1.1 503"));
  BOOST_TEST(stack.Status(Get("/health")) == 503);
  BOOST_TEST(stack.Status(Completion()) == 503);

  stack.engine.Resume();
  WaitUntil([&] { return stack.Status(Get("/health")) == 200 && stack.engine.held == 0; });
  stack.engine.ends = true;
  BOOST_TEST(stack.Status(Completion()) == 200);
}

BOOST_AUTO_TEST_CASE(DrainingFinishesRunningRequestsAndTakesNoMore) {
  ServerSettings settings = UsualSettings();
  settings.shutdown_timeout = 60s;
  Stack stack(settings);
  RawClient client(stack.server.Port());
  stack.Submit(client, R"("stream": false)");
  stack.service.Drain();
  BOOST_TEST(stack.Status(Get("/health")) == 503);
  BOOST_TEST(stack.Status(Completion()) == 503);
  stack.engine.ends = true;
  BOOST_TEST(client.ReadThrough(R"("finish_reason":"length")").starts_with("HTTP/1.1 200"));
  BOOST_TEST(stack.healthy.get());
}

BOOST_FIXTURE_TEST_CASE(RequestsThatOutlastTheDrainGetAnError, Stack) {
  RawClient client(server.Port());
  Submit(client, R"("stream": false)");
  service.Drain();
  BOOST_TEST(client.ReadThrough("shutting down").starts_with("HTTP/1.1 503"));
  BOOST_TEST(healthy.get());
}

BOOST_AUTO_TEST_CASE(AFullQueueRefusesAllOfARequest) {
  ServerSettings settings = UsualSettings();
  settings.max_queued_requests = 2;
  Stack stack(settings);
  RawClient first(stack.server.Port());
  stack.Submit(first, R"("n": 3)", 3);
  RawClient refused(stack.server.Port());
  refused.Send(Completion(R"("n": 2, "stream": true)"));
  BOOST_TEST(refused.ReadThrough("the queue is full").starts_with("HTTP/1.1 503"));
  stack.Submit(refused, R"("n": 1)", 4);
  BOOST_TEST(stack.Status(Get("/health")) == 200);
}

BOOST_AUTO_TEST_CASE(LargeRequestsLeaveTheLastEighthOfTheQueue) {
  ServerSettings settings = UsualSettings();
  settings.max_requests = 256;
  Stack stack(settings);
  stack.engine.only_queues = true;
  RawClient first(stack.server.Port());
  stack.Submit(first, R"("n": 128)", 128);
  BOOST_TEST(stack.Status(Completion(R"("n": 97)")) == 503);
  RawClient second(stack.server.Port());
  stack.Submit(second, R"("n": 96)", 224);
  RawClient small(stack.server.Port());
  stack.Submit(small, R"("n": 1)", 225);
}

std::string LongPrompt(int tokens, std::string_view more = R"("n": 1)") {
  return fmt::format(R"("prompt": "{}", {})", std::string(tokens, 'x'), more);
}

BOOST_AUTO_TEST_CASE(PromptsCountOnceAgainstTheirBudget) {
  ServerSettings settings = UsualSettings();
  settings.api.prompt_memory = MemoryBudget(4 << 20);
  Stack stack(settings, test::ByteModel(1 << 20));
  stack.engine.only_queues = true;
  BOOST_TEST(stack.Status(Completion(LongPrompt(250'000))) == 400);
  {
    RawClient first(stack.server.Port());
    stack.Submit(first, LongPrompt(125'000, R"("n": 128)"), 128);
    BOOST_TEST(settings.api.prompt_memory.Used() == 125'001 * 16 + 128 * 1024U);
    RawClient second(stack.server.Port());
    second.Send(Completion(LongPrompt(100'000)));
    BOOST_TEST(second.ReadThrough("memory for prompts is full").starts_with("HTTP/1.1 503"));
    stack.Submit(second, R"("n": 1)", 129);
  }
  WaitUntil([&] { return settings.api.prompt_memory.Used() == 0; });
}

BOOST_AUTO_TEST_CASE(RepliesAreClaimedBeforeTheWorkAndAsTheyGrow) {
  ServerSettings settings = UsualSettings();
  settings.http.reply_memory = MemoryBudget(4 << 20);
  Stack stack(settings, test::ByteModel(1 << 20));
  stack.engine.only_queues = true;
  const auto echoes = [](int count) {
    return LongPrompt(100'000, fmt::format(R"("echo": true, "n": {})", count));
  };
  BOOST_TEST(stack.Status(Completion(echoes(40))) == 400);
  {
    RawClient first(stack.server.Port());
    stack.Submit(first, echoes(30), 30);
    BOOST_TEST(stack.Status(Completion(echoes(10))) == 503);
  }
  WaitUntil([&] { return stack.engine.held == 0 && settings.http.reply_memory.Used() == 0; });

  stack.engine.scored_tokens = 1000;
  stack.engine.only_queues = false;
  RawClient growing(stack.server.Port());
  growing.Send(Completion(R"("logprobs": 1)"));
  BOOST_TEST(growing.ReadThrough("--reply-memory-bytes").starts_with("HTTP/1.1 400"));
  WaitUntil([&] { return settings.http.reply_memory.Used() == 0; });
}

BOOST_AUTO_TEST_CASE(EventsKeepTheirOrderBehindALargeFirstOne) {
  Stack stack(UsualSettings(), test::ByteModel(1 << 20));
  RawClient client(stack.server.Port());
  client.Send(Completion(LongPrompt(500'000, R"("echo": true, "stream": true, "stop": "abab")")));
  BOOST_TEST(client.ReadThrough(R"("text":")").starts_with("HTTP/1.1 200"));
  BOOST_TEST(client.ReadThrough("\"") == std::string(500'000, 'x') + '"');
  client.ReadThrough(R"("stop_reason":"abab")");
  client.ReadThrough("data: [DONE]");
}

BOOST_AUTO_TEST_CASE(ThePriorityHeaderWinsOverTheField) {
  TextModel model = test::ByteModel(64);
  model.defaults.takes_priority = true;
  Stack stack(UsualSettings(), std::move(model));
  stack.engine.ends = true;
  const auto status = [&](std::string_view header) {
    std::string request = Completion(R"("priority": 3)");
    return stack.Status(
        request.insert(request.find('\n') + 1, fmt::format("X-Vllm-Priority: {}\r\n", header)));
  };
  for (const auto& [header, priority] : {std::pair{"-7", -7}, {"high", 3}, {"+2", 2}, {"", 3}}) {
    BOOST_TEST(status(header) == 200);
    BOOST_TEST(stack.engine.priority == priority);
  }
  BOOST_TEST(status("2147483648") == 400);
}

BOOST_AUTO_TEST_CASE(ProbesPassTheLimitOnConnections) {
  ServerSettings settings = UsualSettings();
  settings.http.connection_limit = 1;
  Stack stack(settings);
  RawClient client(stack.server.Port());
  stack.Submit(client, R"("n": 1)");
  BOOST_TEST(stack.Status(Completion()) == 503);
  BOOST_TEST(stack.Status(Get("/health")) == 200);
}

BOOST_AUTO_TEST_CASE(AKeyGuardsAllButTheProbes) {
  ServerSettings settings = UsualSettings();
  settings.api.access.api_keys = {"one", "two"};
  const Stack stack(settings);
  for (const char* path : {"/health", "/metrics", "/version", "/ping"}) {
    BOOST_TEST(stack.Status(Get(path)) == 200, path);
  }
  for (const char* path :
       {"/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/responses/input_tokens",
        "/v1/messages", "/v1/messages/count_tokens", "/tokenize", "/detokenize"}) {
    BOOST_TEST(stack.Status(test::Post(path, "{}")) == 401, path);
  }
  for (const auto& [credentials, status] : {std::pair{"Bearer one", 200},
                                            {"bearer two", 200},
                                            {"Bearer on", 401},
                                            {"Bearer oneone", 401},
                                            {"Bearer ", 401},
                                            {"one", 401}}) {
    const std::string header = fmt::format("Authorization: {}", credentials);
    BOOST_TEST(stack.Status(Get("/v1/models", header)) == status, header);
  }
  for (const char* path : {"/v1/models/m", "/tokenizer_info"}) {
    BOOST_TEST(stack.Status(Get(path)) == 401, path);
    BOOST_TEST(stack.Status(Get(path, "X-Api-Key: on")) == 401, path);
    BOOST_TEST(stack.Status(Get(path, "X-Api-Key: two\r\nAuthorization: Bearer old")) == 200, path);
  }
}

BOOST_AUTO_TEST_CASE(OnlyListedOriginsMayReadResponses) {
  ServerSettings settings = UsualSettings();
  settings.api.access = {.api_keys = {"key"}, .allowed_origins = {"https://a.example"}};
  const Stack stack(settings);
  const auto preflight = [&](std::string_view origin) {
    return stack.Header(
        fmt::format("OPTIONS /v1/completions HTTP/1.1\r\nOrigin: {}\r\n\r\n", origin));
  };
  BOOST_TEST(preflight("https://a.example").find("Allow-Origin: https://a.example\r\n") !=
             std::string::npos);
  BOOST_TEST(preflight("https://b.example").find("Allow-Origin") == std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(WrongRoutesMethodsAndBodiesHaveTheirStatus, Stack) {
  BOOST_TEST(Status(Get("/v2")) == 404);
  BOOST_TEST(Status(Get("/v1/completions")) == 405);
  BOOST_TEST(Status(Completion(R"("model": "x")")) == 404);
  for (const std::string& body : {std::string(), std::string("{"), std::string("[]"),
                                  std::string("{\"prompt\": \"\xFF\"}"), std::string(9999, '[')}) {
    BOOST_TEST(Status(test::Post("/v1/completions", body)) == 400);
  }
  BOOST_TEST(Metric(R"(status="400")") == 5);
}

}  // namespace
}  // namespace outrider
