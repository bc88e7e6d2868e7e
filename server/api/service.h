#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "server/api/engine_loop.h"
#include "server/api/http/http_server.h"
#include "server/api/metrics/metrics.h"
#include "server/api/routes/api.h"
#include "server/api/server_settings.h"
#include "server/setup/assembly/engine_facts.h"
#include "server/text/text_model.h"

namespace outrider {

class Engine;

EngineCalls CallsTo(Engine& engine);

// An engine behind the HTTP API. `server`, `model` and the engine must outlive it.
class Service {
 public:
  Service(const ServerSettings& settings, HttpServer& server, EngineCalls engine,
          const EngineFacts& facts, const TextModel& model);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  // Stops the server, which uses it.
  ~Service();

  // Opens the port. Throws Error.
  void Start();
  // Runs the engine on the calling thread until it has drained, and returns false if it failed on
  // the way. If it is stuck in a step then, the process exits.
  bool Run();
  // These are safe on any thread.
  void Drain();
  // Fails every request and stops the server, however stuck the engine is.
  void Abort(const std::string& cause);

 private:
  LoopOptions MakeLoopOptions(const ServerSettings& settings, const EngineFacts& facts);
  void StopServer(std::chrono::milliseconds grace);
  std::chrono::milliseconds TimeLeftToDrain() const;

  HttpServer& server_;
  const std::chrono::milliseconds shutdown_timeout_;
  std::atomic<Clock::time_point> drain_began_;
  std::mutex stopping_;
  Metrics metrics_;
  EngineLoop loop_;
  Api api_;
};

}  // namespace outrider
