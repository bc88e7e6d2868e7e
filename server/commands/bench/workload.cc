#include "server/commands/bench/workload.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/crc.hpp>
#include <boost/json/serialize.hpp>
#include <cmath>

#include "core/engine/random_seed.h"
#include "outrider/noise.h"

namespace outrider::bench {
namespace {

namespace json = boost::json;

constexpr int kDefaultMaxTokens = 128;
// OpenAI's, for a line that has none among lines that do.
constexpr double kDefaultTemperature = 1;

// The uses of the seed.
enum Draw : uint64_t { kOrder, kArrivals, kAnswers };

uint64_t Bits(const Options& options, Draw draw, uint64_t index) {
  return RandomBits(RandomBits(options.seed, draw), index);
}

bool IsSet(const json::object& fields, std::string_view key) {
  return fields.contains(key) && !fields.at(key).is_null();
}

json::object Speculation(const json::object& line, Drafts drafts, const Options& options) {
  const json::value* own = line.if_contains("speculation");
  json::object speculation = own && own->is_object() ? own->get_object() : json::object();
  if (drafts == Drafts::kFixed) speculation["fixed"] = true;
  if (options.draft_tokens) speculation["max_draft_tokens"] = *options.draft_tokens;
  if (drafts == Drafts::kOff) speculation["max_draft_tokens"] = 0;
  return speculation;
}

}  // namespace

Workload::Workload(const Options& options, std::vector<Prompt> prompts, bool chats)
    : options_(options), prompts_(std::move(prompts)), chats_(chats) {
  // Files are often sorted by subject. Unlike std::shuffle, this is the same in every build.
  for (size_t i = prompts_.size(); i > 1; --i) {
    std::swap(prompts_[i - 1], prompts_[Bits(options, kOrder, i) % i]);
  }
  has_own_temperatures_ =
      options.temperatures.empty() && std::ranges::any_of(prompts_, [](const Prompt& prompt) {
        return IsSet(prompt.fields, "temperature");
      });
  if (has_own_temperatures_) {
    std::set<double> own;
    for (size_t i = 0; i < prompts_.size(); ++i) own.insert(TemperatureOf(i, {}));
    temperatures_.assign(own.begin(), own.end());
  } else {
    temperatures_ =
        options.temperatures.empty() ? std::vector{0.0, 0.7, 1.0} : options.temperatures;
  }
}

double Workload::TemperatureOf(size_t request, std::span<const double> in_turn) const {
  if (!has_own_temperatures_) return in_turn[request % in_turn.size()];
  const json::object& fields = PromptOf(request).fields;
  return IsSet(fields, "temperature") ? fields.at("temperature").to_number<double>()
                                      : kDefaultTemperature;
}

std::set<std::string> Workload::ReplacedFields(const std::string& model) const {
  std::vector<std::string_view> ours = {"request_id"};
  if (!has_own_temperatures_) ours.emplace_back("temperature");
  if (options_.max_tokens) ours.insert(ours.end(), {"max_tokens", "max_completion_tokens"});
  if (options_.ignore_eos) ours.emplace_back("ignore_eos");
  if (options_.fixed || options_.draft_tokens) ours.emplace_back("speculation");
  std::set<std::string> replaced;
  for (const Prompt& prompt : prompts_) {
    const json::object& fields = prompt.fields;
    for (const std::string_view key : ours) {
      if (IsSet(fields, key)) replaced.emplace(key);
    }
    if (IsSet(fields, "model") && fields.at("model") != model.c_str()) replaced.emplace("model");
    if (IsSet(fields, "stream") && fields.at("stream") != true) replaced.emplace("stream");
  }
  return replaced;
}

json::object Workload::Question(int request) const {
  const Prompt& prompt = PromptOf(request);
  json::object body = prompt.fields;
  if (prompt.is_bare && chats_) {
    body.erase("prompt");
    body["messages"].emplace_array().emplace_back(
        json::object{{"role", "user"}, {"content", prompt.fields.at("prompt")}});
  }
  body.erase("request_id");
  if (options_.max_tokens) {
    body.erase("max_completion_tokens");
    body["max_tokens"] = *options_.max_tokens;
  } else if (!IsSet(body, "max_tokens") && !IsSet(body, "max_completion_tokens")) {
    body["max_tokens"] = kDefaultMaxTokens;
  }
  if (options_.ignore_eos) body["ignore_eos"] = true;
  // The two sides need the same. -1 asks for none, and a data set's "seed" may be a text.
  if (!body["seed"].is_number() || body["seed"] == -1)
    body["seed"] = Bits(options_, kAnswers, request) >> 33;
  return body;
}

std::vector<Call> Workload::Calls(const RunSpec& spec) const {
  const uint64_t salt = RandomSeed();
  std::vector<Call> calls(spec.requests);
  double arrival = 0;
  for (int i = 0; i < spec.requests; ++i) {
    const int request = spec.first_request + i;
    json::object body = Question(request);
    body["model"] = spec.model;
    body["temperature"] = TemperatureOf(request, spec.temperatures);
    body["stream"] = true;
    body["stream_options"] = json::object{{"include_usage", true}};
    if (spec.drafts != Drafts::kUnsaid)
      body["speculation"] = Speculation(body, spec.drafts, options_);
    const size_t own_salt = std::hash<std::string>()(json::serialize(body["cache_salt"]));
    body["cache_salt"] = fmt::format("{:016x}-{}", salt ^ own_salt, i / PromptCount());
    calls[i] = {body.contains("messages") ? "/v1/chat/completions" : "/v1/completions",
                json::serialize(body)};
    if (spec.request_rate > 0) {
      calls[i].due_seconds = arrival;
      arrival -= std::log(UniformFromBits(Bits(options_, kArrivals, request))) / spec.request_rate;
    }
  }
  return calls;
}

std::string Workload::Hash(int requests) const {
  boost::crc_32_type sum;
  for (int i = 0; i < requests; ++i) {
    const std::string question = json::serialize(Question(i));
    sum.process_bytes(question.data(), question.size());
  }
  return fmt::format("{:08x}", sum.checksum());
}

}  // namespace outrider::bench
