#pragma once

#include <algorithm>
#include <cctype>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// The fewest insertions, deletions, replacements and swaps of neighbours that turn one name into
// the other. Case is disregarded.
inline size_t EditDistance(std::string_view from, std::string_view to) {
  const auto same = [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  };
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> last = row;
  std::vector<size_t> before_last = row;
  for (size_t i = 1; i <= from.size(); ++i) {
    before_last.swap(last);
    last.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t replaced = last[j - 1] + (same(from[i - 1], to[j - 1]) ? 0 : 1);
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, replaced});
      if (i > 1 && j > 1 && same(from[i - 1], to[j - 2]) && same(from[i - 2], to[j - 1])) {
        row[j] = std::min(row[j], before_last[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// Whether `typed`, which is `distance` edits from `name`, is likely to stand for it: by a slip or
// two, by leaving out up to half of its letters, or by spelling out a word that it shortens. Names
// that merely share a word are not near.
inline bool IsNear(std::string_view typed, std::string_view name, size_t distance) {
  const size_t longer = std::max(typed.size(), name.size());
  if (distance <= std::min<size_t>(2, longer / 3)) return true;
  if (typed.size() + distance == name.size()) return 2 * distance <= longer;
  return name.size() + distance == typed.size() && 3 * distance <= longer;
}

// The end of an error message, "; did you mean 'NAME'?", with the first of the nearest `names`.
// Empty if none is near.
template <typename Names>
std::string SuggestNearest(std::string_view typed, const Names& names,
                           std::string_view prefix = "") {
  std::string suggestion;
  size_t least = std::string::npos;
  for (const std::string_view name : names) {
    if (typed.size() > 2 * name.size()) continue;
    const size_t distance = EditDistance(typed, name);
    if (distance >= least || !IsNear(typed, name, distance)) continue;
    least = distance;
    suggestion = std::string("; did you mean '").append(prefix).append(name).append("'?");
  }
  return suggestion;
}

}  // namespace outrider
