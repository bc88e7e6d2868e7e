#include "server/text/grammar/schema_formats.h"

#include <fmt/format.h>

#include <map>
#include <mutex>

#include "server/text/grammar/patterns.h"

namespace outrider::schema {
namespace {

// A text must match `pattern`. If it matches `unless` too, it must match `but`.
struct Recipe {
  std::string pattern;
  std::string unless = "[]";
  std::string but = "[]";
  std::optional<int64_t> most_length;
};
using Recipes = std::map<std::string, Recipe, std::less<>>;

constexpr std::string_view kOctet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
constexpr std::string_view kHextet = "[0-9a-fA-F]{1,4}";
constexpr std::string_view kPercent = "%[0-9a-fA-F]{2}";
// Two hyphens may mean Punycode, which would have to decode.
constexpr std::string_view kLabel = "[A-Za-z0-9]+(-[A-Za-z0-9]+)*";

std::string Either(const std::vector<std::string>& patterns) {
  return fmt::format("({})", fmt::join(patterns, "|"));
}

std::string Integers(int first, int last, int step = 1) {
  std::vector<std::string> numbers;
  for (int number = first; number <= last; number += step) {
    numbers.push_back(std::to_string(number));
  }
  return Either(numbers);
}

std::string Ipv4() { return fmt::format(R"(({0}\.){{3}}{0})", kOctet); }

// `ending` is for its last 32 bits.
std::string Ipv6(std::string_view ending) {
  std::vector<std::string> forms = {fmt::format("({}:){{6}}{}", kHextet, ending)};
  for (int after = 0; after <= 7; ++after) {
    std::string form = after == 7 ? "" : fmt::format("(({0}:){{0,{1}}}{0})?", kHextet, 6 - after);
    form += "::";
    if (after == 1) form += kHextet;
    if (after > 1) form += fmt::format("({}:){{{}}}{}", kHextet, after - 2, ending);
    forms.push_back(form);
  }
  return Either(forms);
}

std::string TwoHextets() { return fmt::format("{0}:{0}", kHextet); }

// A network has no bit set past its prefix.
std::string Ipv4Network() {
  std::vector<std::string> forms = {R"(0\.0\.0\.0/0)"};
  for (int prefix = 1; prefix <= 32; ++prefix) {
    const int whole = (prefix - 1) / 8;
    forms.push_back(fmt::format(R"(({}\.){{{}}}{}(\.0){{{}}}/{})", kOctet, whole,
                                Integers(0, 255, 1 << (8 * whole + 8 - prefix)), 3 - whole,
                                prefix));
  }
  return Either(forms);
}

std::string Ipv6Network() {
  std::vector<std::string> forms = {"::/" + Integers(0, 128)};
  for (int whole = 1; whole <= 7; ++whole) {
    forms.push_back(fmt::format("({}:){{{}}}:/{}", kHextet, whole, Integers(16 * whole, 128)));
  }
  return Either(forms);
}

void AddAddresses(Recipes& recipes) {
  const std::string ipv6 = Ipv6(Either({TwoHextets(), Ipv4()}));
  const auto add = [&](const std::string& kind, const std::string& four, const std::string& six) {
    recipes["ipv4" + kind] = {four};
    recipes["ipv6" + kind] = {six};
    recipes["ipvany" + (kind.empty() ? "address" : kind)] = {Either({four, six})};
  };
  add("", Ipv4(), ipv6);
  add("interface", Ipv4() + "(/" + Integers(0, 32) + ")?", ipv6 + "(/" + Integers(0, 128) + ")?");
  add("network", Ipv4Network(), Ipv6Network());

  const std::string host =
      fmt::format(R"(({0}\.)*{0})", "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?");
  recipes["hostname"] = {.pattern = host, .most_length = 253};
  recipes["idn-hostname"] = {.pattern = host, .unless = ".*--.*", .most_length = 253};

  // With 64 characters in all, no part is too long, and none needs to be counted.
  const std::string mailbox =
      fmt::format(R"({0}(\.{0})*@({1}\.)+[A-Za-z]{{2,}})", R"([\w!#$%&'*+/=?^`{|}~-]+)", kLabel);
  recipes["email"] = recipes["idn-email"] =
      recipes["name-email"] = {.pattern = mailbox,
                               .unless = R"((?i).*\.(arpa|invalid|local|localhost|onion|test))",
                               .most_length = 64};
  recipes["name-email"].pattern += "|([A-Za-z]+ )+<" + mailbox + ">";
  recipes["name-email"].unless += ">?";
}

// As RFC 3986 has it. Browsers and Pydantic ask more of the web's schemes: a host that is an
// address, or else does not end in a number.
Recipe Uri(std::string_view more_characters, bool relative) {
  const auto one_of = [&](std::string_view signs) {
    return fmt::format(R"(([{}{}\w.~!$&'()*+,;=-]|{}))", more_characters, signs, kPercent);
  };
  const std::string path = fmt::format("(/{}*)?", one_of("@:/"));
  const std::string tail = fmt::format(R"((\?{0}*)?(#{0}*)?)", one_of("@:/?"));
  const std::string port =
      R"((:(\d{1,4}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))?)";
  const std::string bracketed = R"(\[)" + Ipv6(TwoHextets()) + R"(\])";
  const std::string authority =
      fmt::format(R"(//(({}+@)?([\w.-]+|{}){})?)", one_of(":"), bracketed, port);
  const auto after_scheme = [&](const std::string& first_segment) {
    return fmt::format("({}{}|/|/{}+{}|{}+{}){}", authority, path, one_of("@:"), path,
                       first_segment, path, tail);
  };
  std::string pattern = "[a-z][a-z0-9+.-]*:" + after_scheme(one_of("@:"));
  if (relative) pattern = Either({pattern, after_scheme(one_of("@")), tail});
  const std::string host =
      Either({fmt::format(R"(({}\.)*[A-Za-z](-?[A-Za-z0-9])*)", kLabel), Ipv4(), bracketed});
  return {pattern, "(https?|wss?|ftp|file):[^]*",
          fmt::format("((https?|wss?|ftp)://{}{}([/?#][^]*)?|file:///[^]*)", host, port)};
}

void AddLocators(Recipes& recipes) {
  constexpr std::string_view kInternational = R"(\u00a1-\ud7ff)";
  recipes["uri"] = recipes["url"] = recipes["multi-host-uri"] = Uri("", false);
  recipes["uri-reference"] = Uri("", true);
  recipes["iri"] = Uri(kInternational, false);
  recipes["iri-reference"] = Uri(kInternational, true);
  recipes["uri-template"] = {fmt::format(
      R"(([\w!#$&()*+,./:;=?@~\[\]-]|{0}|\{{[+#./;?&]?{1}(,{1})*\}})*)", kPercent, R"(\w+\*?)")};
  const std::string pointer = "(/([^~]|~[01])*)?";
  recipes["json-pointer"] = {pointer};
  recipes["relative-json-pointer"] = {R"([1-9]?\d(#|)" + pointer + ")"};
}

// Without the year 0 and leap seconds, which few libraries can hold.
void AddTimes(Recipes& recipes) {
  const std::string leap = "(0[48]|[2468][048]|[13579][26])";
  const std::string date = fmt::format(
      R"((\d{{4}}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
      R"(|(\d\d{0}|{0}00)-02-29))",
      leap);
  const std::string time =
      fmt::format(R"({0}:[0-5]\d(\.\d{{1,9}})?(Z|[+-]{0}))", R"(([01]\d|2[0-3]):[0-5]\d)");
  recipes["date"] = {date, "0000.*"};
  recipes["time"] = {time};
  recipes["date-time"] = {date + "T" + time, "0000.*"};
  recipes["duration"] = {
      fmt::format("P({0}W|({0}Y)?({0}M)?({0}D)?(T({0}H)?({0}M)?({0}S)?)?)", R"(\d{1,6})"),
      ".*[PT]"};
}

// The part that all dialects share, with groups two deep.
std::string RegularExpression() {
  const std::string escape = R"(\\[dDwWsSnt\\^$.|?*+()\[\]{}/])";
  const std::string one_of =
      R"(\[\^?(a-[fz]|A-[FZ]|0-[1-9]|1-[2-9]|[\w !"#$%'()*+,./;<=>?@]|)" + escape + R"()+-?\])";
  std::vector<std::string> counts = {R"(\d{1,3},?)", R"(\d,[1-9]\d\d?)"};
  for (int least = 0; least < 9; ++least) counts.push_back(fmt::format("{0},[{0}-9]", least));
  const std::string repeat = R"((([*+?]|\{)" + Either(counts) + R"(\})\??)?)";
  std::string pattern;
  for (int depth = 0; depth <= 2; ++depth) {
    const std::string group = depth == 0 ? "" : R"(|\((\?:)?)" + pattern + R"(\))";
    pattern = fmt::format(R"((([^\\^$.|?*+()\[\]{{}}\x00-\x1f]|\.|{}|{}{}){}|[$^|]|\\b)*)", escape,
                          one_of, group, repeat);
  }
  return pattern;
}

void AddCodes(Recipes& recipes) {
  const auto uuid = [](std::string_view version, std::string_view variant) {
    return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]",
                       version, variant);
  };
  recipes["uuid"] = {uuid("[0-9a-fA-F]", "[0-9a-fA-F]")};
  for (int version = 1; version <= 8; ++version) {
    recipes[fmt::format("uuid{}", version)] = {uuid(std::to_string(version), "[89abAB]")};
  }
  const auto base64 = [](std::string_view digit) {
    return fmt::format("({0}{{4}})*({0}[AQgw]==|{0}{0}[AEIMQUYcgkosw048]=)?", digit);
  };
  recipes["base64"] = recipes["byte"] = {base64("[A-Za-z0-9+/]")};
  recipes["base64url"] = {base64(R"([\w-])")};
  recipes["color"] = {"#([0-9a-fA-F]{3}){1,2}"};
  recipes["fraction"] = {R"(-?\d+(/[1-9]\d*|\.\d+)?)"};
  recipes["decimal"] = {R"(-?\d+(\.\d+)?)"};
  recipes["regex"] = {RegularExpression()};
}

Recipes AllRecipes() {
  Recipes recipes;
  AddAddresses(recipes);
  AddLocators(recipes);
  AddTimes(recipes);
  AddCodes(recipes);
  return recipes;
}

StringFormat Prepare(const Recipe& recipe) {
  Effort effort;
  const auto matches = [&](const std::string& pattern) {
    return ExpressionAutomaton(ParsePattern(pattern, Dialects::kAll), Dialects::kAll, effort);
  };
  const Automaton barred = Difference(matches(recipe.unless), matches(recipe.but), effort);
  return {Difference(matches(recipe.pattern), barred, effort), recipe.most_length};
}

}  // namespace

const StringFormat* FindFormat(std::string_view name) {
  static const Recipes recipes = AllRecipes();
  static std::mutex mutex;
  static std::map<const Recipe*, StringFormat> prepared;
  const auto recipe = recipes.find(name);
  if (recipe == recipes.end()) return nullptr;
  std::unique_lock lock(mutex);
  if (prepared.contains(&recipe->second)) return &prepared[&recipe->second];
  // No grammar is to wait for a thread of lower priority.
  lock.unlock();
  StringFormat format = Prepare(recipe->second);
  lock.lock();
  return &prepared.try_emplace(&recipe->second, std::move(format)).first->second;
}

}  // namespace outrider::schema
