#include "server/api/service.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <functional>

#include "core/engine/engine.h"

namespace outrider {

using std::chrono::milliseconds;
using std::chrono::seconds;

// For the last errors to reach their clients.
constexpr milliseconds kLeastGrace = seconds(2);

namespace {

ApiOptions WithProposers(ApiOptions options, const EngineFacts& facts) {
  for (const ProposerFacts& proposer : facts.proposers)
    options.proposer_names.push_back(proposer.name);
  return options;
}

}  // namespace

EngineCalls CallsTo(Engine& engine) {
  return {.add = std::bind_front(&Engine::AddGroup, &engine),
          .cancel = std::bind_front(&Engine::Cancel, &engine),
          .has_work = std::bind_front(&Engine::HasWork, &engine),
          .step = std::bind_front(&Engine::Step, &engine),
          .last_step = std::bind_front(&Engine::LastStep, &engine),
          .stats = std::bind_front(&Engine::Stats, &engine)};
}

Service::Service(const ServerSettings& settings, HttpServer& server, EngineCalls engine,
                 const EngineFacts& facts, const TextModel& model)
    : server_(server),
      shutdown_timeout_(settings.shutdown_timeout),
      metrics_(settings.api.model_names.front(), facts),
      loop_(std::move(engine), metrics_.engine, MakeLoopOptions(settings, facts)),
      api_(WithProposers(settings.api, facts), model,
           {loop_, metrics_, settings.log_requests, settings.http.reply_memory.LargestClaim()}) {
  metrics_.memory.Watch("bodies", settings.http.body_memory);
  metrics_.memory.Watch("prompts", settings.api.prompt_memory);
  metrics_.memory.Watch("replies", settings.http.reply_memory);
}

Service::~Service() { StopServer(milliseconds(0)); }

void Service::Start() { server_.Start(api_); }

bool Service::Run() {
  const bool healthy = loop_.Run();
  StopServer(TimeLeftToDrain());
  return healthy;
}

void Service::Drain() {
  drain_began_ = Clock::now();
  loop_.Drain();
  api_.Drain();
}

void Service::Abort(const std::string& cause) {
  loop_.Fail(cause);
  StopServer(kLeastGrace);
}

LoopOptions Service::MakeLoopOptions(const ServerSettings& settings, const EngineFacts& facts) {
  // One full pass of a large model can take minutes on a CPU.
  const seconds usual_stall(facts.device == DeviceKind::kCuda ? 30 : 600);
  return {.max_requests = static_cast<size_t>(std::min(
              facts.limits.pass.requests + settings.max_queued_requests, settings.max_requests)),
          .stall_timeout = settings.stall_timeout.value_or(usual_stall),
          .drain_timeout = settings.shutdown_timeout,
          .dispatch = std::bind_front(&HttpServer::Post, &server_),
          .on_stuck = [this] {
            StopServer(TimeLeftToDrain());
            spdlog::critical("Stopped, with the engine still stalled");
            std::quick_exit(EXIT_FAILURE);
          }};
}

void Service::StopServer(milliseconds grace) {
  const std::lock_guard lock(stopping_);
  server_.Stop(grace);
}

// Slow readers get what is left of the shutdown timeout.
milliseconds Service::TimeLeftToDrain() const {
  const auto left = drain_began_.load() + shutdown_timeout_ - Clock::now();
  return std::max(std::chrono::duration_cast<milliseconds>(left), kLeastGrace);
}

}  // namespace outrider
