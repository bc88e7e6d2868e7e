// The filters over lists and dicts. Where Jinja gives a generator, these give a list.

#include <algorithm>
#include <charconv>

#include "server/text/chat_template/access.h"
#include "server/text/chat_template/builtins.h"
#include "server/text/chat_template/operators.h"
#include "server/text/chat_template/printing.h"
#include "server/text/chat_template/text.h"

namespace outrider::jinja {
namespace {

std::vector<Value> ItemsOf(const Value& iterable) { return ToList(iterable).AsList().Items(); }

// Follows a path such as "function.name" or "parts.0". None leads to the item itself.
Value Follow(Value item, const Value& path) {
  if (!path.IsString()) return path.IsNone() ? item : GetItem(item, path);
  for (std::string_view rest = path.AsString();;) {
    const std::string_view step = rest.substr(0, rest.find('.'));
    size_t index = 0;
    const auto [end, error] = std::from_chars(step.data(), step.data() + step.size(), index);
    const bool is_index = error == std::errc() && end == step.data() + step.size();
    item = GetItem(item, is_index ? Value(index) : Value(step));
    if (step.size() == rest.size()) return item;
    rest.remove_prefix(step.size() + 1);
  }
}

struct Keyed {
  Value key;
  Value item;
};

std::vector<Keyed> WithKeys(const Value& iterable, const Value& path, const Value& case_sensitive) {
  std::vector<Keyed> keyed;
  Extent keys;  // A key from a namespace is not part of its item, so it needs its own limit.
  for (const Value& item : ItemsOf(iterable)) {
    const Value key = Follow(item, path);
    keys.Include(key);
    const bool folds = key.IsString() && !case_sensitive.IsTruthy();
    keyed.push_back({folds ? Value(Lower(key.AsString())) : key, item});
  }
  return keyed;
}

List Sorted(std::vector<Keyed> keyed, const Value& reverse) {
  std::ranges::stable_sort(keyed, [&](const Keyed& a, const Keyed& b) {
    return reverse.IsTruthy() ? Less(b.key, a.key) : Less(a.key, b.key);
  });
  List items;
  for (const Keyed& entry : keyed) items.Add(entry.item);
  return items;
}

Value Sort(const Value& subject, const Call& call) {
  const auto [reverse, case_sensitive, path] =
      call.Bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", Value()}});
  return Sorted(WithKeys(subject, path, case_sensitive), reverse);
}

Value DictSort(const Value& dict, const Call& call) {
  const auto [case_sensitive, by, reverse] =
      call.Bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (by != "key" && by != "value") Fail("'dictsort' sorts by 'key' or 'value', not {}", Repr(by));
  return Sorted(WithKeys(dict.AsDict().Pairs(), by == "key" ? 0 : 1, case_sensitive), reverse);
}

std::vector<Keyed> WithKeys(const Value& iterable, const Call& call) {
  const auto [case_sensitive, path] =
      call.Bind({{"case_sensitive", false}, {"attribute", Value()}});
  return WithKeys(iterable, path, case_sensitive);
}

Value Unique(const Value& subject, const Call& call) {
  Dict firsts;
  for (const Keyed& entry : WithKeys(subject, call)) {
    if (firsts.Find(entry.key) == nullptr) firsts.Set(entry.key, entry.item);
  }
  return firsts.Values();
}

Value MinOrMax(const Value& subject, const Call& call) {
  const std::vector<Keyed> keyed = WithKeys(subject, call);
  if (keyed.empty()) return Value::Undefined(fmt::format("an empty list has no {}", call.callee));
  if (call.callee == "min") return std::ranges::min_element(keyed, Less, &Keyed::key)->item;
  return std::ranges::max_element(keyed, Less, &Keyed::key)->item;
}

Value Sum(const Value& subject, const Call& call) {
  auto [path, total] = call.Bind({{"attribute", Value()}, {"start", 0}});
  for (const Value& item : ItemsOf(subject)) {
    call.budget.CheckTime();
    total = Calculate("+", total, Follow(item, path));
  }
  return total;
}

Value Join(const Value& subject, const Call& call) {
  const auto [separator, path] = call.Bind({{"d", ""}, {"attribute", Value()}});
  List texts;
  for (const Value& item : ItemsOf(subject)) texts.Add(Str(Follow(item, path)));
  return FindStringMethod("join")(Str(separator), {call.callee, call.budget, {texts}});
}

const Value& Argument(const Call& call, size_t index) {
  if (index >= call.positional.size()) Fail("'{}' has too few arguments", call.callee);
  return call.positional[index];
}

// The call of the filter or test that argument `index` names, with the arguments after it.
Call InnerCall(const Call& call, size_t index) {
  return {Argument(call, index).AsString(),
          call.budget,
          {call.positional.begin() + index + 1, call.positional.end()},
          call.named};
}

Value Map(const Value& subject, const Call& call) {
  List results;
  if (!subject.IsTruthy()) return results;
  if (call.positional.empty()) {
    const auto [path, fallback] = call.Bind({{"attribute"}, {"default", Value()}});
    for (const Value& item : ItemsOf(subject)) {
      const Value found = Follow(item, path);
      results.Add(found.IsUndefined() && !fallback.IsNone() ? fallback : found);
    }
    return results;
  }
  // A string is a list of strings, so map('map', 'map', ...) recurses once for each argument.
  if (std::ssize(call.positional) > kMaxValueDepth) Fail("'map' has too many arguments");
  const Call filter = InnerCall(call, 0);
  for (const Value& item : ItemsOf(subject)) {
    call.budget.CheckTime();
    results.Add(ApplyFilter(item, filter));
  }
  return results;
}

// select, reject, selectattr and rejectattr.
Value Choose(const Value& subject, const Call& call) {
  List chosen;
  if (!subject.IsTruthy()) return chosen;
  const size_t test_index = call.callee.ends_with("attr") ? 1 : 0;
  const Value path = test_index == 1 ? Argument(call, 0) : Value();
  for (const Value& item : ItemsOf(subject)) {
    call.budget.CheckTime();
    const Value tested = Follow(item, path);
    const bool passes = call.positional.size() > test_index
                            ? ApplyTest(tested, InnerCall(call, test_index))
                            : tested.IsTruthy();
    if (passes == call.callee.starts_with("select")) chosen.Add(item);
  }
  return chosen;
}

Value First(const Value& subject) {
  return GetItem(subject.IsString() ? subject : ToList(subject), 0);
}
Value Last(const Value& subject) {
  return GetItem(subject.IsString() ? subject : ToList(subject), -1);
}
Value AsList(const Value& subject) { return List(ItemsOf(subject)); }
Value Items(const Value& dict) { return dict.IsUndefined() ? List() : dict.AsDict().Pairs(); }

Value Reverse(const Value& subject) {
  return Slice(subject.IsString() ? subject : AsList(subject), {}, {}, -1);
}

constexpr NamedBuiltin kSequenceFilters[] = {
    {"count", Unary<Length>},
    {"dictsort", DictSort},
    {"first", Unary<First>},
    {"items", Unary<Items>},
    {"join", Join},
    {"last", Unary<Last>},
    {"length", Unary<Length>},
    {"list", Unary<AsList>},
    {"map", Map},
    {"max", MinOrMax},
    {"min", MinOrMax},
    {"reject", Choose},
    {"rejectattr", Choose},
    {"reverse", Unary<Reverse>},
    {"select", Choose},
    {"selectattr", Choose},
    {"sort", Sort},
    {"sum", Sum},
    {"unique", Unique},
};

}  // namespace

Builtin FindSequenceFilter(std::string_view name) { return FindBuiltin(kSequenceFilters, name); }

}  // namespace outrider::jinja
