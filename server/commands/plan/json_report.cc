#include "server/commands/plan/json_report.h"

#include <boost/json/serialize.hpp>
#include <cmath>

#include "server/text/tokenizer/utf8.h"

namespace outrider::plan {
namespace {

namespace json = boost::json;

template <typename Item>
json::array Array(const std::vector<Item>& items, auto convert) {
  json::array array;
  for (const Item& item : items) array.emplace_back(convert(item));
  return array;
}

json::array Texts(const std::vector<std::string>& texts) {
  return Array(texts, [](const std::string& text) { return json::string(text); });
}

json::object Fit(const Capacity& capacity, int request_tokens) {
  const bool fits = capacity.refusal.empty();
  return {{"fits", fits},
          {"weight_bytes", std::llround(capacity.Weights())},
          {"kv_tokens", capacity.KvTokens()},
          {"context", fits ? capacity.facts.limits.pass.context : 0},
          {"requests", capacity.Requests(request_tokens)}};
}

json::object ToJson(const BreakEvenAt& at) {
  json::object object = {{"requests", at.load.requests},
                         {"draft_tokens", at.load.draft_tokens},
                         {"acceptance", nullptr},
                         {"chance", nullptr}};
  if (at.even) {
    object["acceptance"] = at.even->share;
    object["chance"] = at.even->chance;
  }
  return object;
}

json::object ToJson(const ProposerAdvice& advice, int request_tokens) {
  const auto placed = [&](const DraftPlacement& placement) {
    json::object object = Fit(placement.capacity, request_tokens);
    object["ranks"] = placement.ranks;
    object["as_given"] = placement.is_as_given;
    object["draft_bytes_on_rank_0"] = std::llround(placement.weights_on_one_gpu);
    object["break_even"] = ToJson(placement.alone);
    return object;
  };
  return {{"name", advice.name},
          {"model", advice.model},
          {"notes", Texts(advice.notes)},
          {"break_even", Array(advice.break_even, [](const auto& at) { return ToJson(at); })},
          {"placements", Array(advice.placements, placed)}};
}

json::object ToJson(const Findings& findings) {
  const auto variant = [&](const PlannedVariant& planned) {
    json::object object = Fit(planned.capacity, findings.request_tokens);
    object["precision"] = planned.variant.precision;
    object["with_proposers"] = !planned.variant.config.proposers().empty();
    object["as_given"] = planned.variant.is_as_given;
    return object;
  };
  const auto advice = [&](const auto& one) { return ToJson(one, findings.request_tokens); };
  return {{"model", findings.model},
          {"gpu", findings.card.name},
          {"gpu_bytes", findings.card.Memory().total_bytes},
          {"ranks", findings.ranks},
          {"replicas", findings.replicas},
          {"request_tokens", findings.request_tokens},
          {"as_given", variant(findings.AsGiven())},
          {"variants", Array(findings.variants, variant)},
          {"warnings", Texts(findings.warnings)},
          {"notes", Texts(findings.notes)},
          {"advised_precision", findings.advised_precision},
          {"proposers", Array(findings.proposers, advice)}};
}

}  // namespace

std::string JsonReport(const std::vector<std::string>& obstacles,
                       const std::optional<Findings>& findings) {
  json::object report = {
      {"would_start", obstacles.empty()}, {"obstacles", Texts(obstacles)}, {"plan", nullptr}};
  if (findings) report["plan"] = ToJson(*findings);
  // A path or a flag may have any bytes.
  std::string text = json::serialize(report) + '\n';
  return utf8::TakeSettled(text);
}

}  // namespace outrider::plan
