#include "server/text/grammar/schema_sets.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace outrider::schema {
namespace {

constexpr double kMostSubsets = 512;

class SetWriter {
 public:
  SetWriter(const Node& node, const std::vector<std::string>& literals, std::string_view comma,
            Rules& rules)
      : rules_(rules),
        comma_(Literal(comma) + " "),
        least_(node.Count("minItems").value_or(0)),
        most_(
            std::min(node.Count("maxItems").value_or(std::ssize(literals)), std::ssize(literals))) {
    for (const std::string& literal : literals) items_.push_back(rules.Add(literal));
  }

  json::value Write() {
    if (least_ > most_) return false;
    const std::string rest = Subsets() <= kMostSubsets ? InAnyOrder({}) : InOrder();
    return Rules::Reference(rules_.Add(R"("[" )" + rest));
  }

 private:
  // Of those that may be followed by a further item.
  double Subsets() const {
    double all = 0;
    double of_size = 1;
    for (int64_t size = 0; size < most_; ++size) {
      all += of_size;
      of_size *= static_cast<double>(std::ssize(items_) - size) / static_cast<double>(size + 1);
    }
    return all;
  }

  // The rule for what follows `count` items. `next` is the rule for a further one and the rest.
  std::string After(int64_t count, const std::string& next) {
    std::vector<std::string> options;
    if (count >= least_) options.emplace_back(R"("]")");
    if (!next.empty()) options.push_back((count > 0 ? comma_ : "") + next);
    return options.empty() ? "" : rules_.Add(fmt::format("{}", fmt::join(options, " | ")));
  }

  // `written` is sorted.
  std::string InAnyOrder(const std::vector<size_t>& written) {
    if (std::ssize(written) == most_) return After(most_, "");
    std::string& rule = after_subsets_[written];
    if (!rule.empty()) return rule;
    std::vector<std::string> options;
    for (size_t item = 0; item < items_.size(); ++item) {
      if (std::ranges::binary_search(written, item)) continue;
      std::vector<size_t> more = written;
      more.insert(std::ranges::lower_bound(more, item), item);
      options.push_back(items_[item] + " " + InAnyOrder(more));
    }
    return rule = After(std::ssize(written), fmt::format("({})", fmt::join(options, " | ")));
  }

  std::string InOrder() {
    // Counts matter only up to here.
    const int64_t top = most_ < std::ssize(items_) ? most_ : std::max<int64_t>(least_, 1);
    // By the count so far: the rule for one of the items yet to be visited, and the rest.
    std::vector<std::string> next(top + 1);
    for (size_t item = items_.size(); item-- > 0;) {
      for (int64_t count = 0; count <= std::min({top, most_ - 1, static_cast<int64_t>(item)});
           ++count) {
        rules_.GetEffort().Spend(8);
        const int64_t more = std::min(count + 1, top);
        const std::string rest = After(more, next[more]);
        if (rest.empty()) continue;
        const std::string later = next[count].empty() ? "" : " | " + next[count];
        next[count] = rules_.Add(fmt::format("{} {}{}", items_[item], rest, later));
      }
    }
    return After(0, next[0]);
  }

  Rules& rules_;
  const std::string comma_;
  const int64_t least_;
  const int64_t most_;
  std::vector<std::string> items_;
  std::map<std::vector<size_t>, std::string> after_subsets_;
};

}  // namespace

json::value RewriteSet(const Node& node, const std::vector<std::string>& literals,
                       std::string_view comma, Rules& rules) {
  return SetWriter(node, literals, comma, rules).Write();
}

}  // namespace outrider::schema
