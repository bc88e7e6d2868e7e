#include "server/setup/flags/known_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/split.hpp>
#include <map>

#include "core/loader/nearest_name.h"
#include "outrider/error.h"
#include "server/setup/flags/absent_features.h"
#include "server/setup/flags/flags.h"

namespace outrider {
namespace {

constexpr std::string_view kNegation = "--no-";
constexpr size_t kMostKeys = 16;

template <typename List>
std::map<FlagSet, List> ForEachSet(List (*list)(FlagSet)) {
  std::map<FlagSet, List> lists;
  for (const FlagSet set : kFlagSets) lists[set] = list(set);
  return lists;
}

Arity ArityOf(const Flag& flag) {
  if (flag.value_name.empty()) return Arity::kSwitch;
  if (flag.value_name == "JSON") return Arity::kJson;
  if (flag.value_name.starts_with('[')) return Arity::kOneOrTrue;
  return flag.value_name.ends_with("...") ? Arity::kList : Arity::kOne;
}

std::vector<KnownFlag> ListFlags(FlagSet set) {
  std::vector<KnownFlag> known;
  for (const FlagGroup& group : FlagGroups(set)) {
    for (const Flag& flag : group.flags) {
      known.push_back({flag.name, ArityOf(flag), flag.alias, group.only_for, flag.apply});
    }
  }
  if (set != FlagSet::kServer) return known;
  for (const AbsentFeature& feature : AbsentFlags()) {
    for (const AbsentSetting& setting : feature.settings) {
      known.push_back({setting.name, setting.arity, setting.alias, std::nullopt,
                       [&](const FlagValue& value, FlagTargets& targets) {
                         AcceptIfHarmless(setting, feature.reason, value, targets.settings.notes);
                       }});
    }
  }
  return known;
}

struct Spelling {
  std::string text;
  const KnownFlag* flag;
  bool negated = false;
};

std::vector<Spelling> ListSpellings(FlagSet set) {
  std::vector<Spelling> spellings;
  for (const KnownFlag& flag : KnownFlags(set)) {
    spellings.push_back({fmt::format("--{}", flag.name), &flag});
    if (!flag.alias.empty()) spellings.push_back({std::string(flag.alias), &flag});
    if (IsSwitch(flag.arity) && flag.apply) {
      spellings.push_back({fmt::format("{}{}", kNegation, flag.name), &flag, true});
    }
  }
  return spellings;
}

std::string_view WithoutDashes(std::string_view text) {
  return text.substr(std::min(text.size(), text.find_first_not_of('-')));
}

[[noreturn]] void RefuseUnknown(std::string_view typed, const std::string& source,
                                std::span<const Spelling> spellings) {
  // Without the dashes, which would make any two short flags look alike.
  std::vector<std::string_view> names;
  for (const Spelling& spelling : spellings) {
    if (spelling.text.starts_with("--")) {
      names.push_back(WithoutDashes(spelling.text));
    } else if (WithoutDashes(spelling.text) == WithoutDashes(typed)) {
      throw Error(
          fmt::format("unknown flag {}; did you mean '--{}'?", source, spelling.flag->name));
    }
  }
  throw Error(
      fmt::format("unknown flag {}{}", source, SuggestNearest(WithoutDashes(typed), names, "--")));
}

const Spelling& FindSpelling(const std::string& typed, const std::string& source, FlagSet set) {
  static const auto all_spellings = ForEachSet(ListSpellings);
  const std::vector<Spelling>& spellings = all_spellings.at(set);
  const Spelling* longer = nullptr;
  std::vector<std::string_view> candidates;
  for (const Spelling& spelling : spellings) {
    if (spelling.text == typed) return spelling;
    if (typed.size() > 2 && typed.starts_with("--") && spelling.text.starts_with(typed)) {
      longer = &spelling;
      candidates.push_back(spelling.text);
    }
  }
  if (longer == nullptr) RefuseUnknown(typed, source, spellings);
  if (candidates.size() > 1) {
    throw Error(fmt::format("{} could be {}", source, ListChoices(candidates)));
  }
  return *longer;
}

}  // namespace

std::span<const KnownFlag> KnownFlags(FlagSet set) {
  static const auto flags = ForEachSet(ListFlags);
  return flags.at(set);
}

void GivenFlag::SetWords(std::vector<std::string> words) {
  value.words = std::move(words);
  if (!IsSwitch(flag->arity) || !flag->apply) return;
  const bool on = value.words.empty() || value.Bool();
  value.words = {on != negated ? "true" : "false"};
}

GivenFlag FindFlag(std::string_view spelling, std::string source, FlagSet set) {
  const size_t dot = spelling.find('.');
  std::string name(spelling.substr(0, dot));
  std::ranges::replace(name, '_', '-');
  const Spelling& found = FindSpelling(name, source, set);
  GivenFlag given = {.flag = found.flag,
                     .negated = found.negated,
                     .abbreviated = found.text != name,
                     .value = {.source = std::move(source)}};
  if (dot == std::string_view::npos) return given;

  if (given.flag->arity != Arity::kJson) {
    throw Error(
        fmt::format("{} has a key, but --{} takes none", given.value.source, given.flag->name));
  }
  std::string_view path = spelling.substr(dot + 1);
  given.appends = path.ends_with('+');
  if (given.appends) path.remove_suffix(1);
  boost::split(given.keys, path, [](char letter) { return letter == '.'; });
  if (given.keys.size() > kMostKeys || std::ranges::count(given.keys, "") > 0) {
    throw Error(fmt::format("{} needs from 1 to {} keys, with a dot before each",
                            given.value.source, kMostKeys));
  }
  return given;
}

}  // namespace outrider
