#include "server/commands/bench/endpoint.h"

#include <fmt/core.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cstdlib>
#include <set>
#include <sstream>

#include "core/engine/random_seed.h"
#include "outrider/error.h"
#include "server/commands/bench/text.h"

namespace outrider::bench {
namespace {

namespace json = boost::json;

void RequireSuccess(const Client& client, const Response& response) {
  if (response.status == 200) return;
  throw Error(fmt::format("{} answers {}{}", client.Url(),
                          DescribeRefusal(response.status, response.body),
                          response.status == 401 ? "; give --api-key" : ""));
}

// One label's values, in all series of a metric.
std::set<std::string> Labels(const std::string& metrics, const std::string& metric,
                             const std::string& label) {
  std::set<std::string> values;
  std::istringstream lines(metrics);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(metric + "{")) continue;
    line[metric.size()] = ',';
    const std::string opening = fmt::format(",{}=\"", label);
    const size_t at = line.find(opening);
    if (at == std::string::npos) continue;
    const size_t start = at + opening.size();
    values.insert(OneLine(line.substr(start, line.find('"', start) - start)));
  }
  return values;
}

// A gateway may well hide them.
void ReadMetrics(const Client& client, Server& facts) {
  const Response response = client.Fetch({"/metrics"});
  if (response.status != 200) return;
  const auto pages = Labels(response.body, "vllm:cache_config_info", "num_gpu_blocks");
  const auto sizes = Labels(response.body, "vllm:cache_config_info", "block_size");
  if (pages.size() == 1 && sizes.size() == 1) {
    facts.set_kv_tokens(static_cast<double>(std::strtol(pages.begin()->c_str(), nullptr, 10)) *
                        static_cast<double>(std::strtol(sizes.begin()->c_str(), nullptr, 10)));
  }
  for (const auto& name :
       Labels(response.body, "outrider_request_acceptance_ratio_count", "proposer")) {
    facts.add_proposers(name);
  }
  const auto depths =
      Labels(response.body, "vllm:spec_decode_num_accepted_tokens_per_pos_total", "position");
  if (!depths.empty()) facts.set_draft_tokens(static_cast<int>(depths.size()));
}

}  // namespace

std::string FirstModel(const Client& client) {
  const Response response = client.Fetch({"/v1/models"});
  RequireSuccess(client, response);
  json::error_code ignored;
  const json::value models = json::parse(response.body, ignored);
  const json::value* id = models.find_pointer("/data/0/id", ignored);
  if (id == nullptr || !id->is_string())
    throw Error(client.Url() + " lists no model; give --model");
  return std::string(id->get_string());
}

Endpoint::Endpoint(const std::string& url, const Options& options)
    : client(url, options.api_key, options.timeout_seconds) {
  facts.set_url(client.Url());
  facts.set_model(options.model.empty() ? FirstModel(client) : OneLine(options.model, 1024));
  ReadMetrics(client, facts);

  json::object body = {{"model", facts.model()}, {"max_tokens", 8}};
  body["messages"].emplace_array().emplace_back(json::object{{"role", "user"}, {"content", "Hi"}});
  Response response = client.Fetch({"/v1/chat/completions", json::serialize(body)});
  if (response.status == 400) {
    has_chat_template = false;
    body.erase("messages");
    body["prompt"] = "Hi";
    response = client.Fetch({"/v1/completions", json::serialize(body)});
  }
  RequireSuccess(client, response);

  // By a stream, as the sweep will see it through whatever stands in between.
  body["stream"] = true;
  body["stream_options"] = json::object{{"include_usage", true}};
  body["speculation"] = json::object();
  body["cache_salt"] = fmt::format("{:016x}", RandomSeed());
  const Call call = {has_chat_template ? "/v1/chat/completions" : "/v1/completions",
                     json::serialize(body)};
  const Outcome outcome =
      client.Stream({&call, 1}, 1, [](int) { return true; }).value().outcomes[0];
  facts.set_foreign(!outcome.counts_drafts);
  if (facts.foreign()) {
    why_foreign = outcome.failure.empty() ? "its usage has no speculation" : outcome.failure;
  }
}

}  // namespace outrider::bench
