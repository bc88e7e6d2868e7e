#include <spdlog/spdlog.h>

#include <boost/algorithm/string/replace.hpp>
#include <boost/json/serialize.hpp>

#include "runtime/parallel/job.h"
#include "server/api/service.h"
#include "server/commands/commands.h"
#include "server/setup/assembly/engine_settings.h"
#include "server/setup/default_proposers.h"
#include "server/setup/loaded_model.h"
#include "server/setup/warm_start.h"

namespace outrider {
namespace {

std::string ExampleRequest(const std::string& url, const ApiOptions& api, bool chat) {
  boost::json::object body{{"model", api.model_names.front()}, {"max_tokens", 64}};
  if (chat) {
    body["messages"].emplace_array().emplace_back(
        boost::json::object{{"role", "user"}, {"content", "Why is the sky blue?"}});
  } else {
    body["prompt"] = "The sky is blue because";
  }
  return fmt::format("curl {}/v1/{}completions {}-H 'Content-Type: application/json' -d '{}'", url,
                     chat ? "chat/" : "",
                     api.access.api_keys.empty() ? "" : "-H 'Authorization: Bearer KEY' ",
                     boost::replace_all_copy(boost::json::serialize(body), "'", R"('\'')"));
}

// A failed engine takes every rank down with it, since the others may be stuck waiting for it.
EngineCalls EngineCallsFor(Engine& engine, Job* job) {
  EngineCalls calls = CallsTo(engine);
  if (job == nullptr) return calls;
  calls.step = [job, step = calls.step](const std::function<void()>& take_arrivals) {
    try {
      return step(take_arrivals);
    } catch (const std::exception& error) {
      job->FailSoon(error.what());
    }
  };
  return calls;
}

// Other ranks are taken to have as much memory as this one.
void ChooseProposers(Config& config, const PluginRegistry& plugins, const Job* job) {
  ModelLibrary models = LibraryFor(config, plugins);
  const DeviceSpec spec = ChooseDevice(config.engine(), models.Open(config.model()).Shape());
  const Placement placement = job != nullptr ? job->GetPlacement() : Placement();
  const auto memory = [&] {
    return spec.Open(ChooseDeviceOptions(config.engine(), placement))->Memory();
  };
  spdlog::info("{}",
               ChooseDefaultProposers(config, plugins, models, {spec, placement.ranks, memory}));
}

// Lets the other ranks stop a service, for as long as it lives.
class JobHandlers {
 public:
  JobHandlers(Job& job, Service& service) : job_(job) {
    job.SetHandlers(
        {std::bind_front(&Service::Drain, &service), std::bind_front(&Service::Abort, &service)});
  }
  // A signal that went to every rank may still be on its way from one of them.
  ~JobHandlers() {
    job_.SetHandlers({.on_stop_request = [] {}});
  }

 private:
  Job& job_;
};

}  // namespace

bool Serve(Config config, const PluginRegistry& plugins, Job* job) {
  // First, so that a bad setting or a port in use is reported before the long wait for the model.
  const ServerSettings settings = ReadServerSettings(config);
  HttpServer server(settings.http);
  const Proposers proposers = config.proposers().empty() ? Proposers::kDefault : Proposers::kNamed;
  if (proposers == Proposers::kDefault) ChooseProposers(config, plugins, job);
  LoadedModel model(config, plugins, job, proposers);
  if (config.model().load_format() != ModelConfig::DUMMY) TestHeads(model.assembly, model.text);
  WarmStart(model.assembly, model.text);
  Service service(settings, server, EngineCallsFor(model.assembly.GetEngine(), job),
                  model.assembly.Facts(), model.text);

  server.OnStopSignal([&service] { service.Drain(); });
  service.Start();
  std::optional<JobHandlers> handlers;
  if (job != nullptr) handlers.emplace(*job, service);
  if (config.server().host().empty()) {
    spdlog::info("Only this machine can connect; --host 0.0.0.0 lets others");
  }
  spdlog::info("Listening on {}", server.Url());
  if (model.text.chat_template) spdlog::info("Chat in a browser at {}/", server.Url());
  spdlog::info("Try: {}",
               ExampleRequest(server.Url(), settings.api, model.text.chat_template.has_value()));
  // On the thread that loaded the model: another would start a second team of OpenMP threads.
  const bool healthy = service.Run();
  spdlog::info("Stopped");
  return healthy;
}

}  // namespace outrider
