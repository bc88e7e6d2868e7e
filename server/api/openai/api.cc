#include "server/api/openai/api.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>

#include "core/engine/random_seed.h"
#include "server/api/http/percent_escape.h"
#include "server/api/openai/request_limits.h"
#include "server/api/openai/response_format.h"
#include "server/api/openai/tokenizer_routes.h"
#include "server/text/json.h"

namespace outrider {
namespace {

// A larger body takes over a millisecond to tokenize, which the streams on its thread would feel.
constexpr size_t kOffloadBytes = 8 << 10;

boost::json::value ParseBody(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  try {
    return ParseJson(text, {.max_depth = kMaxJsonDepth, .keep_long_integers = true});
  } catch (const Error& error) {
    throw ApiError(400, fmt::format("the body is not valid JSON: {}", error.what()));
  }
}

std::function<void()> SendJson(std::shared_ptr<HttpReply> reply, std::string json) {
  return [reply = std::move(reply), json = std::move(json)] { reply->SendJson(200, json); };
}

// Of the exception that is being handled.
ApiError CurrentError() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (const GrammarError& error) {
    return {400, error.what(), error.Field()};
  } catch (const Unavailable& error) {
    return {503, error.what()};
  } catch (const Error& error) {
    return {400, error.what()};
  } catch (const std::exception& error) {
    spdlog::error("Failed to handle a request: {}", PercentEscape(error.what()));
    return {500, PercentEscape(error.what())};
  }
}

}  // namespace

struct Api::Route {
  std::string_view path;
  // GET covers HEAD. Empty means any.
  std::string_view method;
  Ending (Api::*prepare)(const Call&);
  // For probes and scrapers: it needs no key, and is served past the limit on connections.
  bool open = false;
};

const Api::Route* Api::FindRoute(std::string_view path) {
  static constexpr Route kRoutes[] = {
      {"/v1/chat/completions", "POST", &Api::Chat},
      {"/v1/completions", "POST", &Api::Completions},
      {"/v1/models", "GET", &Api::Models},
      {"/tokenize", "POST", &Api::Tokens},
      {"/detokenize", "POST", &Api::Text},
      {"/health", "GET", &Api::Health, true},
      {"/ping", "", &Api::Health, true},
      {"/metrics", "GET", &Api::ShowMetrics, true},
      {"/version", "GET", &Api::Version, true},
  };
  if (path.ends_with('/')) path.remove_suffix(1);
  const Route* route = std::ranges::find(kRoutes, path, &Route::path);
  return route == std::end(kRoutes) ? nullptr : route;
}

Api::Api(ApiOptions options, const TextModel& model, const ResponderContext& context)
    : options_(std::move(options)),
      model_(model),
      context_(context),
      started_(std::time(nullptr)),
      compiler_(model.tokenizer, model.vocabulary, model.end_tokens),
      grammars_(std::bind_front(&GrammarCompiler::Compile, &compiler_)) {}

std::optional<HttpRefusal> Api::Screen(const HttpRequest& request) {
  const Route* route = FindRoute(request.path);
  if (route == nullptr) {
    return HttpRefusal{
        404,
        "no such route: there are /v1/chat/completions, /v1/completions, /v1/models, "
        "/tokenize, /detokenize, /health, /metrics and /version"};
  }
  if (request.surplus && !route->open)
    return HttpRefusal{503, "the server has too many connections"};
  if (options_.access.IsFromForeignPage(request)) {
    return HttpRefusal{403, "web pages may call this server only from its --allowed-origins"};
  }
  // A browser asks this first, and brings no key.
  if (request.method == "OPTIONS") return std::nullopt;
  if (!route->open && !options_.access.Admits(request)) {
    return HttpRefusal{401,
                       "the API key is missing or wrong: send it as Authorization: Bearer KEY"};
  }
  if (!route->method.empty() &&
      route->method != (request.method == "HEAD" ? "GET" : request.method)) {
    return HttpRefusal{
        405, fmt::format("{} takes {}, not {}", route->path, route->method, request.method)};
  }
  return std::nullopt;
}

void Api::Handle(HttpRequest request, const std::shared_ptr<HttpReply>& reply) {
  options_.access.AddCorsHeaders(request, *reply);
  if (request.method == "OPTIONS") return reply->SendJson(200, "{}");
  const Route& route = *FindRoute(request.path);
  Call call = {std::move(request), reply, Clock::now()};
  if (call.request.body.size() <= kOffloadBytes) return End(Prepare(route, call), *reply);
  reply->Offload([this, &route, call = std::move(call)] {
    call.reply->Post(
        [this, reply = call.reply, ending = Prepare(route, call)] { End(ending, *reply); });
  });
}

void Api::Refuse(const HttpRequest& request, const HttpRefusal& refusal, HttpReply& reply) {
  options_.access.AddCorsHeaders(request, reply);
  if (refusal.status == 401) reply.AddHeader("WWW-Authenticate", "Bearer");
  if (refusal.status == 405) reply.AddHeader("Allow", FindRoute(request.path)->method);
  SendError(ApiError(refusal.status, refusal.reason), reply);
}

Api::Ending Api::Prepare(const Route& route, const Call& call) {
  try {
    return (this->*route.prepare)(call);
  } catch (const std::exception&) {
    return [this, reply = call.reply, error = CurrentError()] { SendError(error, *reply); };
  }
}

void Api::End(const Ending& ending, HttpReply& reply) {
  try {
    ending();
  } catch (const std::exception&) {
    SendError(CurrentError(), reply);
  }
}

void Api::SendError(const ApiError& error, HttpReply& reply) {
  context_.metrics.requests.CountRefusal(error.Status());
  reply.SendJson(error.Status(), FormatError(error));
}

Api::Ending Api::Chat(const Call& call) { return Complete(Endpoint::kChat, call); }
Api::Ending Api::Completions(const Call& call) { return Complete(Endpoint::kCompletions, call); }

Api::Ending Api::Complete(Endpoint endpoint, const Call& call) {
  context_.loop.RequireOpen();
  const boost::json::value json = ParseBody(call.request.body);
  const Field body(json);
  std::string model_name = ReadModelName(body);
  std::string id = PercentEscape(call.request.Header("x-request-id").substr(0, kMaxNameBytes));
  if (id.empty()) id = body.FindString("request_id", kMaxNameBytes).value_or("");
  if (id.empty()) id = fmt::format("{:016x}", RandomSeed());

  const auto completion =
      std::make_shared<CompletionRequest>(ReadCompletionRequest(endpoint, body, model_));
  const std::string tenant = options_.access.TenantOf(call.request);
  for (Request& choice : completion->choices) choice.cache_salt.insert(0, tenant);
  const auto responder = std::make_shared<Responder>(
      context_, call.reply,
      ResponseFormat{.model = model_,
                     .options = completion->response,
                     .id = (endpoint == Endpoint::kChat ? "chatcmpl-" : "cmpl-") + id,
                     .model_name = std::move(model_name),
                     .created = std::time(nullptr),
                     .prompts = std::move(completion->prompts)});
  Ending start = [responder, completion, id, reply = call.reply, arrived = call.arrived] {
    reply->AddHeader("X-Request-Id", id);
    responder->Start(std::move(completion->choices), completion->answer, arrived);
  };
  if (!completion->grammar) return start;
  CompileAndThen(completion, call.reply, start);
  return [] {};
}

void Api::CompileAndThen(const std::shared_ptr<CompletionRequest>& completion,
                         const std::shared_ptr<HttpReply>& reply, const Ending& start) {
  const auto done = [this, completion, reply, start](
                        const std::shared_ptr<const Constraint>& constraint,
                        const std::exception_ptr& failure) {
    Ending ending = start;
    try {
      if (failure) std::rethrow_exception(failure);
      for (Request& choice : completion->choices) choice.constraint = constraint;
    } catch (const GrammarsBusy& busy) {
      ending = [this, reply, error = ApiError(503, busy.what())] { SendError(error, *reply); };
    } catch (const std::exception&) {
      ending = [this, reply, error = CurrentError()] { SendError(error, *reply); };
    }
    reply->Post([this, reply, ending] { End(ending, *reply); });
  };
  grammars_.Submit(std::move(*completion->grammar), {}, done);
}

Api::Ending Api::Tokens(const Call& call) {
  const boost::json::value json = ParseBody(call.request.body);
  ReadModelName(Field(json));
  return SendJson(call.reply, Tokenize(Field(json), model_));
}

Api::Ending Api::Text(const Call& call) {
  const boost::json::value json = ParseBody(call.request.body);
  ReadModelName(Field(json));
  return SendJson(call.reply, Detokenize(Field(json), model_));
}

Api::Ending Api::Models(const Call& call) {
  return SendJson(call.reply, FormatModelList(options_.model_names, options_.model_root,
                                              model_.context, started_));
}

Api::Ending Api::Health(const Call& call) {
  context_.loop.RequireOpen();
  return SendJson(call.reply, R"({"status":"ok"})");
}

Api::Ending Api::Version(const Call& call) {
  return SendJson(call.reply, R"({"version":")" OUTRIDER_VERSION R"("})");
}

Api::Ending Api::ShowMetrics(const Call& call) {
  return [reply = call.reply, text = context_.metrics.set.Render()] {
    reply->Send(200, text, "text/plain; version=0.0.4; charset=utf-8");
  };
}

std::string Api::ReadModelName(const Field& body) const {
  const std::vector<std::string>& names = options_.model_names;
  std::string name = body.FindString("model", kMaxNameBytes).value_or("");
  if (name.empty()) return names.front();
  if (std::ranges::find(names, name) == names.end()) {
    throw ApiError(404,
                   fmt::format("the model `{}` does not exist: this server has `{}`", name,
                               fmt::join(names, "`, `")),
                   "model");
  }
  return name;
}

}  // namespace outrider
