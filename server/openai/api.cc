#include "server/openai/api.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <ctime>
#include <random>

#include "server/openai/responder.h"
#include "server/openai/response_format.h"

namespace outrider {
namespace {

uint64_t RandomBits() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

boost::json::value ParseBody(const std::string& text) {
  boost::system::error_code error;
  boost::json::value body = boost::json::parse(text, error);
  if (error) throw ApiError(400, "the body is not valid JSON: " + error.message());
  return body;
}

void RequireMethod(const HttpRequest& request, std::string_view method) {
  if (request.method == method || (request.method == "HEAD" && method == "GET")) return;
  throw ApiError(405, fmt::format("{} takes {}, not {}", request.path, method, request.method));
}

}  // namespace

Api::Api(ModelNames names, const TextModel& model, EngineLoop& loop)
    : names_(std::move(names)),
      model_(model),
      loop_(loop),
      started_(std::time(nullptr)),
      next_response_id_(RandomBits()) {}

void Api::Handle(const HttpRequest& request, const std::shared_ptr<HttpReply>& reply) {
  try {
    Route(request, reply);
  } catch (const ApiError& error) {
    reply->Send(error.Status(), FormatError(error));
  } catch (const Error& error) {
    Refuse(400, error.what(), *reply);
  } catch (const std::exception& error) {
    spdlog::error("Failed to handle {}: {}", request.path, error.what());
    Refuse(500, error.what(), *reply);
  }
}

void Api::Refuse(int status, const std::string& reason, HttpReply& reply) {
  reply.Send(status, FormatError(ApiError(status, reason)));
}

void Api::Route(const HttpRequest& request, const std::shared_ptr<HttpReply>& reply) {
  if (request.path == "/v1/chat/completions") {
    RequireMethod(request, "POST");
    Complete(Endpoint::kChat, request.body, reply);
  } else if (request.path == "/v1/completions") {
    RequireMethod(request, "POST");
    Complete(Endpoint::kCompletions, request.body, reply);
  } else if (request.path == "/v1/models") {
    RequireMethod(request, "GET");
    reply->Send(200, FormatModelList(names_.served, names_.root, model_.context, started_));
  } else if (request.path == "/health") {
    RequireMethod(request, "GET");
    RequireHealth();
    reply->Send(200, R"({"status":"ok"})");
  } else {
    throw ApiError(404,
                   "no such route: there are /v1/chat/completions, /v1/completions, /v1/models "
                   "and /health");
  }
}

void Api::Complete(Endpoint endpoint, const std::string& text,
                   const std::shared_ptr<HttpReply>& reply) {
  RequireHealth();
  const boost::json::value json = ParseBody(text);
  const Field body(json);
  std::string model_name = ReadModelName(body);
  CompletionRequest completion = ReadCompletionRequest(endpoint, body, model_);
  ResponseFormat format{
      .options = completion.response,
      .id = fmt::format("{}-{:016x}", endpoint == Endpoint::kChat ? "chatcmpl" : "cmpl",
                        next_response_id_++),
      .model = std::move(model_name),
      .created = std::time(nullptr),
      .prompt = completion.request.prompt};
  const auto responder = std::make_shared<Responder>(
      loop_, reply, AnswerDecoder(model_.tokenizer, completion.answer), std::move(format));
  responder->Start(std::move(completion.request));
}

std::string Api::ReadModelName(const Field& body) const {
  const std::optional<Field> field = body.Find("model");
  if (!field) return names_.served.front();
  std::string name = field->String();
  if (std::ranges::find(names_.served, name) == names_.served.end()) {
    throw ApiError(404,
                   fmt::format("the model `{}` does not exist: this server has `{}`", name,
                               fmt::join(names_.served, "`, `")),
                   "model");
  }
  return name;
}

void Api::RequireHealth() const {
  if (const std::optional<std::string> reason = loop_.ClosedReason()) throw ApiError(503, *reason);
}

}  // namespace outrider
