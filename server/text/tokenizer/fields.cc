#include "server/text/tokenizer/fields.h"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>

namespace outrider {

TokenId ReadTokenId(const JsonField& field) {
  // Tables are indexed by id, so a corrupt one must not size them.
  constexpr int64_t kMaxId = (1 << 22) - 1;
  boost::json::error_code error;
  const int64_t id = field.IsSet() ? field.Value()->to_number<int64_t>(error) : -1;
  if (error || id < 0 || id > kMaxId) {
    field.FailExpecting(fmt::format("a token id from 0 to {}", kMaxId));
  }
  return static_cast<TokenId>(id);
}

std::string_view ReadNonEmpty(const JsonField& field) {
  if (field.String().empty()) field.Fail("must not be empty");
  return field.String();
}

std::vector<JsonField> ReadSteps(const JsonField& component, std::string_view list) {
  if (!component.IsSet()) return {};
  if (component["type"].String() != "Sequence") return {component};
  std::vector<JsonField> steps;
  for (const JsonField& member : component[list].Items()) {
    for (JsonField& step : ReadSteps(member, list)) steps.push_back(std::move(step));
  }
  // A text passes through the steps by recursion.
  constexpr size_t kMaxSteps = 64;
  if (steps.size() > kMaxSteps) component.Fail(fmt::format("has more than {} steps", kMaxSteps));
  return steps;
}

void Refuse(const JsonField& field) {
  if (field.IsAbsent()) field.Fail("is missing");
  field.Fail(fmt::format("{} is not supported", boost::json::serialize(*field.Value())));
}

}  // namespace outrider
