#include <spdlog/spdlog.h>

#include <boost/algorithm/string/replace.hpp>
#include <boost/json/serialize.hpp>
#include <functional>

#include "server/cli/commands.h"
#include "server/cli/loaded_model.h"
#include "server/generation/engine_loop.h"
#include "server/http/http_server.h"
#include "server/openai/api.h"

namespace outrider {
namespace {

HttpOptions ToHttpOptions(const ServerConfig& config) {
  HttpOptions options;
  if (!config.host().empty()) options.host = config.host();
  if (config.has_port()) options.port = config.port();
  return options;
}

ModelNames ToModelNames(const Config& config) {
  const auto& given = config.server().served_model_names();
  ModelNames names{.served = {given.begin(), given.end()}, .root = config.model().path()};
  if (names.served.empty()) names.served.push_back(names.root);
  return names;
}

EngineCalls CallsTo(Engine& engine) {
  return {.add = std::bind_front(&Engine::Add, &engine),
          .cancel = std::bind_front(&Engine::Cancel, &engine),
          .has_work = std::bind_front(&Engine::HasWork, &engine),
          .step = std::bind_front(&Engine::Step, &engine)};
}

std::string ExampleRequest(const std::string& url, const std::string& model, bool chat) {
  boost::json::object body{{"model", model}, {"max_tokens", 64}};
  if (chat) {
    body["messages"].emplace_array().emplace_back(
        boost::json::object{{"role", "user"}, {"content", "Why is the sky blue?"}});
  } else {
    body["prompt"] = "The sky is blue because";
  }
  return fmt::format("curl {}/v1/{}completions -H 'Content-Type: application/json' -d '{}'", url,
                     chat ? "chat/" : "",
                     boost::replace_all_copy(boost::json::serialize(body), "'", R"('\'')"));
}

}  // namespace

bool Serve(const Config& config, const PluginRegistry& plugins) {
  // First, so that a port in use is reported before the long wait for the model.
  HttpServer server(ToHttpOptions(config.server()));
  LoadedModel model(config, plugins);
  EngineLoop loop(CallsTo(model.assembly.GetEngine()), std::bind_front(&HttpServer::Post, &server));
  const ModelNames names = ToModelNames(config);
  Api api(names, model.text, loop);

  server.OnStopSignal([&loop] { loop.Stop(); });
  server.Start(api);
  spdlog::info("Listening on {}", server.Url());
  spdlog::info("Try: {}", ExampleRequest(server.Url(), names.served.front(),
                                         model.text.chat_template.has_value()));
  // On the thread that loaded the model: another would start a second team of OpenMP threads.
  const bool healthy = loop.Run();
  server.Stop();
  spdlog::info("Stopped");
  return healthy;
}

}  // namespace outrider
