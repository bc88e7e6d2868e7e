#include "server/commands/plan/cards.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <charconv>
#include <vector>

#include "outrider/error.h"

namespace outrider::plan {
namespace {

constexpr double kGiB = 1 << 30;
constexpr double kContextGiB = 0.52;

// The SXM versions, where there are others.
constexpr Card kCards[] = {
    {"h100", 79.18, 3.35e12, 989e12},       {"h200", 139.8, 4.8e12, 989e12},
    {"b200", 178.35, 8e12, 2250e12},        {"a100", 79.15, 2.039e12, 312e12},
    {"a100-40gb", 39.39, 1.555e12, 312e12}, {"l40s", 44.39, 0.864e12, 362e12},
    {"l4", 22.03, 0.3e12, 121e12},          {"a10g", 22.06, 0.6e12, 70e12},
    {"rtx4090", 23.6, 1.008e12, 165e12},
};

std::string Simplify(std::string_view name) {
  std::string simple = boost::to_lower_copy(std::string(name));
  std::erase_if(simple,
                [](char letter) { return letter == ' ' || letter == '-' || letter == '_'; });
  return simple == "a10080gb" || simple == "h10080gb" ? simple.substr(0, 4) : simple;
}

}  // namespace

MemoryInfo Card::Memory() const {
  return {static_cast<size_t>(gibibytes * kGiB),
          static_cast<size_t>((gibibytes - kContextGiB) * kGiB)};
}

Card FindCard(const std::string& name_or_size) {
  std::vector<std::string_view> names;
  for (const Card& card : kCards) {
    if (Simplify(card.name) == Simplify(name_or_size)) return card;
    names.push_back(card.name);
  }
  Card card = kCards[0];
  card.name = "";
  const char* end = name_or_size.data() + name_or_size.size();
  const auto [rest, error] = std::from_chars(name_or_size.data(), end, card.gibibytes);
  const std::string unit = Simplify({rest, end});
  // Cards that are sold as 80 GB have about 80 GiB.
  const bool is_size =
      error == std::errc() && (unit.empty() || unit == "g" || unit == "gb" || unit == "gib");
  if (is_size && card.gibibytes >= 1 && card.gibibytes <= 1024) return card;
  throw Error(fmt::format("--gpu must be one of {}, or a size from 1 to 1024 GiB, not '{}'",
                          fmt::join(names, ", "), name_or_size));
}

}  // namespace outrider::plan
