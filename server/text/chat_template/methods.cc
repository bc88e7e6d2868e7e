// The methods of dicts, lists and loops. As in transformers' sandbox, none changes its subject.

#include <algorithm>

#include "server/text/chat_template/builtins.h"
#include "server/text/chat_template/printing.h"

namespace outrider::jinja {
namespace {

Value Copy(const Value& subject) { return subject; }
Value DictItems(const Value& dict) { return dict.AsDict().Pairs(); }
Value Keys(const Value& dict) { return dict.AsDict().Keys(); }
Value Values(const Value& dict) { return dict.AsDict().Values(); }

Value Get(const Value& dict, const Call& call) {
  const auto [key, fallback] = call.Bind({{"key"}, {"default", Value()}});
  const Value* found = dict.AsDict().Find(key);
  return found != nullptr ? *found : fallback;
}

Value CountInList(const Value& list, const Call& call) {
  const std::vector<Value>& items = list.AsList().Items();
  return std::count(items.begin(), items.end(), call.Bind({{"value"}})[0]);
}

Value IndexInList(const Value& list, const Call& call) {
  const auto [value] = call.Bind({{"value"}});
  const std::vector<Value>& items = list.AsList().Items();
  const auto found = std::find(items.begin(), items.end(), value);
  if (found == items.end()) Fail("{} is not in the list", Repr(value));
  return found - items.begin();
}

Value Cycle(const Value& loop, const Call& call) {
  if (call.positional.empty()) Fail("'cycle' needs some values");
  return call.positional[loop.AsLoop().index % call.positional.size()];
}

constexpr NamedBuiltin kDictMethods[] = {
    {"copy", Unary<Copy>},     {"get", Get}, {"items", Unary<DictItems>}, {"keys", Unary<Keys>},
    {"values", Unary<Values>},
};
constexpr NamedBuiltin kListMethods[] = {
    {"copy", Unary<Copy>}, {"count", CountInList}, {"index", IndexInList}};
constexpr NamedBuiltin kLoopMethods[] = {{"cycle", Cycle}};

}  // namespace

Builtin FindMethod(const Value& subject, std::string_view name) {
  if (subject.IsString()) return FindStringMethod(name);
  if (subject.IsDict()) return FindBuiltin(kDictMethods, name);
  if (subject.IsList()) return FindBuiltin(kListMethods, name);
  return subject.GetKind() == Value::Kind::kLoop ? FindBuiltin(kLoopMethods, name) : nullptr;
}

}  // namespace outrider::jinja
