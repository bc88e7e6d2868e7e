#include "server/api/dialects/response_writer.h"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "core/engine/random_seed.h"

namespace outrider {

int64_t ResponseFacts::PromptTokens() const {
  int64_t tokens = 0;
  for (const Prompt& prompt : prompts) tokens += std::ssize(prompt.tokens);
  return tokens;
}

std::string ResponseFacts::NewCallId(std::string_view prefix) const {
  return model.style.call_form->FitId(RandomId(prefix));
}

std::string RandomId(std::string_view prefix) {
  return fmt::format("{}{:016x}", prefix, RandomSeed());
}

boost::json::object FormatSpeculation(const AnswerCounts& counts) {
  return {{"steps", counts.speculation.steps},
          {"drafted_tokens", counts.speculation.drafted_tokens},
          {"accepted_tokens", counts.speculation.accepted_tokens}};
}

std::string WithMembers(const boost::json::object& object, std::string_view members) {
  std::string text = boost::json::serialize(object);
  text.back() = ',';
  text.append(members) += '}';
  return text;
}

}  // namespace outrider
