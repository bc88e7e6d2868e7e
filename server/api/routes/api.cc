#include "server/api/routes/api.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <charconv>
#include <ctime>

#include "server/api/http/percent_escape.h"
#include "server/api/page/page.h"
#include "server/api/request/request_limits.h"
#include "server/api/request/request_sizes.h"
#include "server/api/routes/tokenizer_routes.h"
#include "server/text/json.h"

namespace outrider {
namespace {

// A name or an id follows each.
constexpr std::string_view kModelPath = "/v1/models/";
constexpr std::string_view kStoredResponsePath = "/v1/responses/";

boost::json::value ParseBody(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  try {
    return ParseJson(text, {.max_depth = kMaxJsonDepth, .keep_long_integers = true});
  } catch (const Error& error) {
    throw ApiError(400, fmt::format("the body is not valid JSON: {}", error.what()));
  }
}

// As in vLLM, it wins over the field, and one that is no number is passed over.
void ReadPriorityHeader(const HttpRequest& request, int32_t& priority) {
  std::string_view text = request.Header("x-vllm-priority");
  if (text.starts_with('+')) text.remove_prefix(1);
  int32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (end != text.data() + text.size() || error == std::errc::invalid_argument) return;
  if (error != std::errc()) {
    throw ApiError(400, "X-Vllm-Priority must be from -2147483648 to 2147483647", "priority");
  }
  priority = value;
}

// Of the exception that is being handled.
ApiError CurrentError() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (const GrammarError& error) {
    return {400, error.what(), error.Field()};
  } catch (const GrammarsBusy& error) {
    return {503, error.what()};
  } catch (const Unavailable& error) {
    return {503, error.what()};
  } catch (const Error& error) {
    return {400, error.what()};
  } catch (const std::exception& error) {
    spdlog::error("Failed to handle a request: {}", PercentEscape(error.what()));
    return {500, PercentEscape(error.what())};
  }
}

std::function<void()> Throwing(ApiError error) {
  return [error = std::move(error)] { throw ApiError(error); };
}

}  // namespace

// Who may call a route.
enum class Api::Audience {
  kKeyHolders,
  // The page's files hold nothing of this server's.
  kAnyone,
  // Probes and scrapers need no key, and are served past the limit on connections.
  kProbes,
};

struct Api::Route {
  std::string_view path;
  // GET covers HEAD. Empty means any.
  std::string_view method;
  Ending (Api::*prepare)(const Call&);
  Audience audience = Audience::kKeyHolders;
  // Null for a route of no one API.
  const Dialect* dialect = nullptr;
};

const Api::Route* Api::FindRoute(std::string_view path) {
  using enum Audience;
  static constexpr Route kPage = {"/", "GET", &Api::Page, kAnyone};
  static constexpr Route kRoutes[] = {
      {"/v1/chat/completions", "POST", &Api::Complete, kKeyHolders, &kChatDialect},
      {"/v1/completions", "POST", &Api::Complete, kKeyHolders, &kCompletionsDialect},
      {"/v1/responses", "POST", &Api::Complete, kKeyHolders, &kResponsesDialect},
      {"/v1/responses/input_tokens", "POST", &Api::AnswerAtOnce<CountResponsesTokens>, kKeyHolders,
       &kResponsesDialect},
      {"/v1/messages", "POST", &Api::Complete, kKeyHolders, &kMessagesDialect},
      {"/v1/messages/count_tokens", "POST", &Api::AnswerAtOnce<CountMessagesTokens>, kKeyHolders,
       &kMessagesDialect},
      {"/v1/models", "GET", &Api::Models},
      {kModelPath, "GET", &Api::OneModel},
      {"/tokenize", "POST", &Api::AnswerAtOnce<Tokenize>},
      {"/detokenize", "POST", &Api::AnswerAtOnce<Detokenize>},
      {"/tokenizer_info", "GET", &Api::TokenizerInfo},
      {"/health", "GET", &Api::Health, kProbes},
      {"/ping", "", &Api::Health, kProbes},
      {"/metrics", "GET", &Api::ShowMetrics, kProbes},
      {"/version", "GET", &Api::Version, kProbes},
  };
  if (path.empty() || FindPageFile(path) != nullptr) return &kPage;
  if (path.ends_with('/')) path.remove_suffix(1);
  if (path.starts_with(kModelPath)) path = kModelPath;
  const Route* route = std::ranges::find(kRoutes, path, &Route::path);
  return route == std::end(kRoutes) ? nullptr : route;
}

Api::Caller Api::CallerOf(const HttpRequest& request) {
  const Route* route = FindRoute(request.path);
  if (route != nullptr && route->dialect != nullptr) return {route, route->dialect};
  if (request.path.starts_with(kStoredResponsePath)) return {route, &kResponsesDialect};
  return {route, request.Header("anthropic-version").empty() ? &kChatDialect : &kMessagesDialect};
}

Api::Api(ApiOptions options, const TextModel& model, const ResponderContext& context)
    : options_(std::move(options)),
      model_(model),
      context_(context),
      card_{options_.model_names, options_.model_root, model.context, std::time(nullptr)},
      compiler_(model.tokenizer, model.vocabulary, model.end_tokens),
      grammars_(std::bind_front(&GrammarCompiler::Compile, &compiler_)) {}

std::optional<HttpRefusal> Api::Screen(const HttpRequest& request) {
  const Route* route = FindRoute(request.path);
  if (route == nullptr && request.path.starts_with(kStoredResponsePath)) {
    return HttpRefusal{404, "no such route: this server stores no responses"};
  }
  if (route == nullptr) {
    return HttpRefusal{
        404,
        "no such route: there are /, /v1/chat/completions, /v1/completions, /v1/responses, "
        "/v1/messages, /v1/models, /tokenize, /detokenize, /health, /metrics and /version"};
  }
  if (request.surplus && route->audience != Audience::kProbes) {
    return HttpRefusal{503, "the server has too many connections"};
  }
  if (route->audience != Audience::kAnyone && options_.access.IsFromForeignPage(request)) {
    return HttpRefusal{
        403, fmt::format("a web page at {} may call this server only with an API key, or if it is "
                         "among the --allowed-origins",
                         PercentEscape(request.Header("origin").substr(0, kMaxNameBytes)))};
  }
  // A browser asks this first, and brings no key.
  if (request.method == "OPTIONS") return std::nullopt;
  if (route->audience == Audience::kKeyHolders && !options_.access.Admits(request)) {
    return HttpRefusal{
        401,
        "the API key is missing or wrong: send it as Authorization: Bearer KEY, or as X-Api-Key"};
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
  const size_t bytes = request.body.size();
  const Caller caller = CallerOf(request);
  Call call = {caller, std::move(request), reply, Clock::now()};
  if (bytes <= kOffloadBytes) return End(Prepare(call), caller, *reply);
  reply->Offload(bytes, [this, call = std::move(call)] {
    call.reply->Post([this, caller = call.caller, reply = call.reply, ending = Prepare(call)] {
      End(ending, caller, *reply);
    });
  });
}

void Api::Refuse(const HttpRequest& request, const HttpRefusal& refusal, HttpReply& reply) {
  options_.access.AddCorsHeaders(request, reply);
  if (refusal.status == 401) reply.AddHeader("WWW-Authenticate", "Bearer");
  if (refusal.status == 405) reply.AddHeader("Allow", FindRoute(request.path)->method);
  SendError(ApiError(refusal.status, refusal.reason), CallerOf(request), reply);
}

Api::Ending Api::Prepare(const Call& call) {
  try {
    return (this->*call.caller.route->prepare)(call);
  } catch (const std::exception&) {
    return Throwing(CurrentError());
  }
}

void Api::End(const Ending& ending, Caller caller, HttpReply& reply) {
  try {
    ending();
  } catch (const std::exception&) {
    SendError(CurrentError(), caller, reply);
  }
}

// A client's own words may be in the message, the path and the field's name past its first part.
void Api::SendError(const ApiError& error, Caller caller, HttpReply& reply) {
  context_.metrics.requests.CountRefusal(error.Status());
  if (context_.log_requests) {
    const std::string field = error.Param().substr(0, error.Param().find_first_of(".["));
    spdlog::info("Refused {} with {}{}{}",
                 caller.route != nullptr ? caller.route->path : "an unknown route", error.Status(),
                 field.empty() ? "" : ", for the field ", field);
  }
  reply.SendJson(error.Status(), caller.dialect->format_error(error));
}

Api::Ending Api::SendJson(const Call& call, std::string json) const {
  return [this, reply = call.reply, json = std::make_shared<std::string>(std::move(json))] {
    context_.Reserve(*reply, json->size());
    reply->SendJson(200, std::move(*json));
  };
}

std::unique_ptr<MemoryClaim> Api::ClaimPromptMemory(size_t bytes) const {
  if (const size_t most = options_.prompt_memory.LargestClaim(); bytes > most) {
    throw ApiError(400,
                   fmt::format("the request takes {} bytes of memory, but this server's "
                               "--prompt-memory-bytes allows one at most {}",
                               bytes, most),
                   "prompt");
  }
  auto claim = std::make_unique<MemoryClaim>(options_.prompt_memory);
  if (!claim->TrySet(bytes)) {
    throw ApiError(503, "the server's memory for prompts is full: try again soon");
  }
  return claim;
}

Api::Ending Api::Complete(const Call& call) {
  context_.loop.RequireOpen();
  const boost::json::value json = ParseBody(call.request.body);
  const Field body(json);
  std::string model_name = ReadModelName(body);
  std::string id = PercentEscape(call.request.Header("x-request-id").substr(0, kMaxNameBytes));
  if (id.empty()) id = body.FindString("request_id", kMaxNameBytes).value_or("");
  if (id.empty()) id = RandomId("");

  const Dialect& dialect = *call.caller.dialect;
  DialectRequest read = dialect.read(body, model_);
  const auto completion = std::make_shared<CompletionRequest>(std::move(read.request));
  const std::string tenant = options_.access.TenantOf(call.request);
  Request& common = completion->choices.common;
  common.cache_salt.insert(0, tenant);
  if (model_.defaults.takes_priority) ReadPriorityHeader(call.request, common.priority);
  if (completion->response.return_token_sources) {
    completion->answer.proposer_names = &options_.proposer_names;
  }
  std::unique_ptr<MemoryClaim> claim = ClaimPromptMemory(PromptBytes(*completion));
  const size_t description_bytes = DescriptionBytes(*completion, model_.tokenizer);
  const auto responder =
      std::make_shared<Responder>(context_, call.reply, dialect,
                                  read.make_writer({.model = model_,
                                                    .options = completion->response,
                                                    .id = std::string(dialect.id_prefix) + id,
                                                    .model_name = std::move(model_name),
                                                    .created = std::time(nullptr),
                                                    .prompts = std::move(completion->prompts),
                                                    .n = completion->choices.n,
                                                    .max_tokens = common.max_tokens}),
                                  std::move(claim), description_bytes);
  Ending start = [responder, completion, id, reply = call.reply, arrived = call.arrived] {
    reply->AddHeader("X-Request-Id", id);
    // Where Anthropic's clients look.
    reply->AddHeader("Request-Id", id);
    responder->Start(std::move(completion->choices), completion->answer, arrived);
  };
  if (!completion->grammar) return start;
  completion->grammar->tenant = tenant;
  const std::stop_source leaving;
  // Before the compile, whose end is posted later, and replaces this.
  call.reply->Post([reply = call.reply, leaving] {
    reply->OnLeave([leaving]() mutable { leaving.request_stop(); });
  });
  CompileAndThen(completion, call.caller, call.reply, start, leaving.get_token());
  return [] {};
}

void Api::CompileAndThen(const std::shared_ptr<CompletionRequest>& completion, Caller caller,
                         const std::shared_ptr<HttpReply>& reply, const Ending& start,
                         std::stop_token abandoned) {
  const auto done = [this, completion, caller, reply, start](
                        const std::shared_ptr<const Constraint>& constraint,
                        const std::exception_ptr& failure) {
    Ending ending = start;
    try {
      if (failure) std::rethrow_exception(failure);
      completion->choices.common.constraint = constraint;
    } catch (const std::exception&) {
      ending = Throwing(CurrentError());
    }
    reply->Post([this, caller, reply, ending] { End(ending, caller, *reply); });
  };
  grammars_.Submit(std::move(*completion->grammar), std::move(abandoned), done);
}

template <std::string (*kAnswer)(const Field& body, const TextModel& model)>
Api::Ending Api::AnswerAtOnce(const Call& call) {
  const boost::json::value json = ParseBody(call.request.body);
  ReadModelName(Field(json));
  return SendJson(call, kAnswer(Field(json), model_));
}

Api::Ending Api::TokenizerInfo(const Call& call) {
  return SendJson(call, DescribeTokenizer(model_));
}

Api::Ending Api::Models(const Call& call) { return SendJson(call, card_.FormatList()); }

Api::Ending Api::OneModel(const Call& call) {
  return SendJson(call, card_.FormatOne(call.request.path.substr(kModelPath.size())));
}

Api::Ending Api::Page(const Call& call) {
  return [this, reply = call.reply, file = FindPageFile(call.request.path)] {
    if (file != nullptr) return SendPageFile(*file, *reply);
    // The root path with no slash, against which the page's URLs would resolve wrongly.
    reply->AddHeader("Location", options_.root_path + '/');
    reply->Send(307, "", "text/plain");
  };
}

Api::Ending Api::Health(const Call& call) {
  context_.loop.RequireOpen();
  return SendJson(call, R"({"status":"ok"})");
}

Api::Ending Api::Version(const Call& call) {
  return SendJson(call, R"({"version":")" OUTRIDER_VERSION R"("})");
}

Api::Ending Api::ShowMetrics(const Call& call) {
  return [reply = call.reply, text = context_.metrics.Render()] {
    reply->Send(200, text, "text/plain; version=0.0.4; charset=utf-8");
  };
}

std::string Api::ReadModelName(const Field& body) const {
  return card_.CheckName(body.FindString("model", kMaxNameBytes).value_or(""));
}

}  // namespace outrider
