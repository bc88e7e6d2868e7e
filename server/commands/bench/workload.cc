#include "server/commands/bench/workload.h"

#include <fmt/core.h>

#include <boost/crc.hpp>
#include <boost/json/serialize.hpp>
#include <cmath>

#include "core/engine/random_seed.h"
#include "outrider/noise.h"

namespace outrider::bench {
namespace {

namespace json = boost::json;

constexpr int kDefaultMaxTokens = 128;

// The uses of the seed.
enum Draw : uint64_t { kOrder, kArrivals, kAnswers };

uint64_t Bits(const Options& options, Draw draw, uint64_t index) {
  return RandomBits(RandomBits(options.seed, draw), index);
}

bool IsSet(const json::object& fields, std::string_view key) {
  return fields.contains(key) && !fields.at(key).is_null();
}

}  // namespace

Workload::Workload(const Options& options, std::vector<Prompt> prompts, bool chats)
    : options_(options), prompts_(std::move(prompts)), chats_(chats) {
  // Files are often sorted by subject. Unlike std::shuffle, this is the same in every build.
  for (size_t i = prompts_.size(); i > 1; --i) {
    std::swap(prompts_[i - 1], prompts_[Bits(options, kOrder, i) % i]);
  }
}

json::object Workload::Question(int request) const {
  const Prompt& prompt = PromptOf(request);
  json::object body = prompt.fields;
  if (prompt.is_bare && chats_) {
    body.clear();
    body["messages"].emplace_array().emplace_back(
        json::object{{"role", "user"}, {"content", prompt.fields.at("prompt")}});
  }
  for (const char* key : {"n", "best_of", "request_id"}) body.erase(key);
  if (options_.max_tokens) {
    body.erase("max_completion_tokens");
    body["max_tokens"] = *options_.max_tokens;
  } else if (!IsSet(body, "max_tokens") && !IsSet(body, "max_completion_tokens")) {
    body["max_tokens"] = kDefaultMaxTokens;
  }
  if (options_.ignore_eos) body["ignore_eos"] = true;
  body["seed"] = Bits(options_, kAnswers, request) >> 33;
  return body;
}

std::vector<Call> Workload::Calls(const RunSpec& spec) const {
  json::object speculation;
  if (spec.drafts == Drafts::kFixed) speculation["fixed"] = true;
  if (options_.draft_tokens) speculation["max_draft_tokens"] = *options_.draft_tokens;
  if (spec.drafts == Drafts::kOff) speculation["max_draft_tokens"] = 0;

  const uint64_t salt = RandomSeed();
  std::vector<Call> calls(spec.requests);
  double arrival = 0;
  for (int i = 0; i < spec.requests; ++i) {
    const int request = spec.first_request + i;
    json::object body = Question(request);
    body["model"] = spec.model;
    body["temperature"] = spec.temperatures[request % spec.temperatures.size()];
    body["stream"] = true;
    body["stream_options"] = json::object{{"include_usage", true}};
    body["speculation"] = speculation;
    body["cache_salt"] = fmt::format("{:016x}-{}", salt, i / PromptCount());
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
