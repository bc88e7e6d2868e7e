#include <ctime>
#include <utility>

#include "server/text/chat_template/access.h"
#include "server/text/chat_template/builtins.h"
#include "server/text/chat_template/printing.h"

namespace outrider::jinja {
namespace {

Value Range(const Call& call) {
  auto [start, stop, step] = call.Bind({{"start"}, {"stop", Value()}, {"step", 1}});
  if (stop.IsNone()) stop = std::exchange(start, 0);
  const int64_t end = stop.AsInt();
  const int64_t stride = step.AsInt();
  if (stride == 0) Fail("a range's step cannot be zero");
  List numbers;
  for (__int128 i = start.AsInt(); stride > 0 ? i < end : i > end; i += stride) {
    if (numbers.Items().size() == kMaxRangeSize) {
      Fail("a range cannot hold more than {} numbers", kMaxRangeSize);
    }
    numbers.Add(static_cast<int64_t>(i));
  }
  return numbers;
}

// Not a Fault, since the template's own words are the whole message.
Value RaiseException(const Call& call) { throw Error(Str(call.Bind({{"message"}})[0])); }

Value StrftimeNow(const Call& call) {
  const auto [format] = call.Bind({{"format"}});
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  // The leading space tells an empty result from one that does not fit.
  char text[1024];
  if (std::strftime(text, sizeof text, (" " + format.AsString()).c_str(), &local) == 0) {
    Fail("the result of strftime_now is too long");
  }
  return &text[1];
}

}  // namespace

Dict MakeDict(const Call& call) {
  if (call.positional.size() > 1) Fail("'{}' takes at most one unnamed argument", call.callee);
  Dict dict;
  for (const Value& source : call.positional) {
    const Value pairs = source.IsDict() ? source.AsDict().Pairs() : ToList(source);
    for (const Value& pair : pairs.AsList().Items()) {
      if (Length(pair) != 2) Fail("'{}' needs pairs of a key and a value", call.callee);
      dict.Set(GetItem(pair, 0), GetItem(pair, 1));
    }
  }
  for (const auto& [name, value] : call.named) dict.Set(name, value);
  return dict;
}

Function FindFunction(std::string_view name) {
  if (name == "dict") return MakeDict;
  if (name == "raise_exception") return RaiseException;
  if (name == "range") return Range;
  if (name == "strftime_now") return StrftimeNow;
  return nullptr;
}

}  // namespace outrider::jinja
