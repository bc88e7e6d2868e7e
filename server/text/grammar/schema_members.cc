#include "server/text/grammar/schema_members.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

namespace outrider::schema {
namespace {

// From `least` to `most` of the rule `member`, with a separator before each but an object's first.
std::string RepeatedMember(const std::string& member, const std::string& separator, bool is_first,
                           int64_t least, std::optional<int64_t> most) {
  const int64_t alone = is_first && !separator.empty() ? 1 : 0;
  std::string rest =
      fmt::format("({} {}){{{},{}}}", separator, member, std::max<int64_t>(least - alone, 0),
                  most ? std::to_string(*most - alone) : "");
  if (alone == 0) return rest;
  return fmt::format("{} {}{}", member, most == 1 ? "" : rest, least > 0 ? "" : R"( | "")");
}

}  // namespace

std::string WriteMembers(const json::object& rewritten, const MemberNotation& notation,
                         const NameRule& name, Rules& rules) {
  const Node object = {rewritten};
  const json::object& listed = object.Object("properties");
  const int64_t least = object.Count("minProperties").value_or(0);
  const std::optional<int64_t> most = object.Count("maxProperties");
  const int64_t told_apart = std::max<int64_t>(least, notation.separator.empty() ? 0 : 1);
  const int64_t counted = std::min(most.value_or(told_apart), std::ssize(listed));

  std::string other;
  if (const json::value& value = rewritten.at("additionalProperties"); value != false) {
    other = rules.Add(notation.member(name(rewritten.at("propertyNames")), value));
  }
  // From the last key back: the rule for what follows so many members, or none if nothing can.
  std::vector<std::string> rests(counted + 1);
  for (int64_t count = 0; count <= counted; ++count) {
    if (!other.empty() && count != most) {
      rests[count] = rules.Add(RepeatedMember(other, notation.separator, count == 0, least - count,
                                              most ? std::optional(*most - count) : std::nullopt));
    } else if (count >= least) {
      rests[count] = R"("")";
    }
  }
  const std::vector<std::string> required = object.Texts("required");
  for (const auto& property : std::views::reverse(listed)) {
    const std::string member = notation.member(notation.key(property.key()), property.value());
    const bool is_required = std::ranges::count(required, std::string(property.key())) > 0;
    for (int64_t count = 0; count <= counted; ++count) {
      const std::string& after = rests[std::min(count + 1, counted)];
      std::string options = is_required ? "" : rests[count];
      if (count != most && !after.empty()) {
        options += fmt::format("{}{} {} {}", options.empty() ? "" : " | ",
                               count > 0 ? notation.separator : "", member, after);
      }
      rests[count] = options.empty() ? "" : rules.Add(options);
    }
  }
  return rules.Add(rests.front());
}

}  // namespace outrider::schema
