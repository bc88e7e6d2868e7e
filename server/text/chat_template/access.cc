#include "server/text/chat_template/access.h"

#include <algorithm>
#include <optional>

#include "server/text/chat_template/builtins.h"
#include "server/text/chat_template/printing.h"
#include "server/text/chat_template/text.h"

namespace outrider::jinja {
namespace {

std::optional<Value> LoopAttribute(const Loop& loop, std::string_view name) {
  const std::vector<Value>& items = loop.items.AsList().Items();
  const size_t remaining = items.size() - loop.index - 1;
  if (name == "index") return loop.index + 1;
  if (name == "index0") return loop.index;
  if (name == "revindex") return remaining + 1;
  if (name == "revindex0") return remaining;
  if (name == "first") return loop.index == 0;
  if (name == "last") return remaining == 0;
  if (name == "length") return items.size();
  if (name == "previtem" && loop.index > 0) return items[loop.index - 1];
  if (name == "nextitem" && remaining > 0) return items[loop.index + 1];
  if (name == "depth") return 1;
  if (name == "depth0") return 0;
  return {};
}

template <typename Sequence>
const typename Sequence::value_type* At(const Sequence& sequence, int64_t index) {
  const int64_t size = std::ssize(sequence);
  if (index < -size || index >= size) return nullptr;
  return &sequence[index < 0 ? index + size : index];
}

std::optional<Value> FindItem(const Value& subject, const Value& key) {
  if (subject.IsDict() && !key.IsDict() && key.TypeName() != "list") {
    if (const Value* item = subject.AsDict().Find(key)) return *item;
  } else if (subject.IsList() && key.IsIntegral()) {
    if (const Value* item = At(subject.AsList().Items(), key.AsInt())) return *item;
  } else if (subject.IsString() && key.IsIntegral()) {
    const std::u32string characters = Decode(subject.AsString());
    if (const char32_t* character = At(characters, key.AsInt())) return Encode(*character);
  } else if (subject.GetKind() == Value::Kind::kLoop && key.IsString()) {
    return LoopAttribute(subject.AsLoop(), key.AsString());
  } else if (subject.GetKind() == Value::Kind::kNamespace && key.IsString()) {
    const Namespace& space = subject.AsNamespace();
    if (const auto found = space.find(key.AsString()); found != space.end()) return found->second;
  }
  return {};
}

// A method that is named but not called. It is defined, but holds no subject to apply to.
Value DetachedMethod() {
  return Value(Function([](const Call& call) -> Value {
    Fail("'{}' is a method, which must be called where it is named", call.callee);
  }));
}

template <typename Sequence>
Sequence SliceOf(const Sequence& sequence, const Value& start, const Value& stop, int64_t step) {
  const int64_t size = std::ssize(sequence);
  const int64_t first = step > 0 ? 0 : size - 1;
  const int64_t past_last = step > 0 ? size : -1;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.IsNone()) return fallback;
    const int64_t index = bound.AsInt() < 0 ? bound.AsInt() + size : bound.AsInt();
    return std::clamp(index, std::min(first, past_last), std::max(first, past_last));
  };
  const int64_t end = resolve(stop, past_last);
  step = std::clamp(step, -size - 1, size + 1);
  Sequence slice;
  for (int64_t i = resolve(start, first); step > 0 ? i < end : i > end; i += step) {
    slice.push_back(sequence[i]);
  }
  return slice;
}

}  // namespace

Value GetAttribute(const Value& subject, std::string_view name) {
  return FindMethod(subject, name) != nullptr ? DetachedMethod() : GetItem(subject, name);
}

Value GetItem(const Value& subject, const Value& key) {
  subject.CheckDefined();
  if (std::optional<Value> item = FindItem(subject, key)) return *std::move(item);
  if (key.IsString() && FindMethod(subject, key.AsString()) != nullptr) return DetachedMethod();
  return Value::Undefined(fmt::format("{} has no {} {:.100}", subject.TypeName(),
                                      key.IsString() ? "attribute" : "item", Repr(key)));
}

Value Slice(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.IsNone() ? 1 : step.AsInt();
  if (stride == 0) Fail("a slice's step cannot be zero");
  if (subject.IsString()) return Encode(SliceOf(Decode(subject.AsString()), start, stop, stride));
  return List(SliceOf(subject.AsList().Items(), start, stop, stride), subject.AsList().IsTuple());
}

bool IsIterable(const Value& value) {
  return value.IsList() || value.IsDict() || value.IsString() || value.IsUndefined();
}

Value ToList(const Value& iterable) {
  if (!IsIterable(iterable)) Fail("{} is not iterable", iterable.TypeName());
  if (iterable.IsList()) return iterable;
  if (iterable.IsDict()) return iterable.AsDict().Keys();
  List characters;
  for (const char32_t character : Decode(Str(iterable))) characters.Add(Encode(character));
  return characters;
}

size_t Length(const Value& iterable) {
  if (!IsIterable(iterable)) Fail("{} has no length", iterable.TypeName());
  if (iterable.IsList()) return iterable.AsList().Items().size();
  return iterable.IsDict() ? iterable.AsDict().Entries().size() : Decode(Str(iterable)).size();
}

}  // namespace outrider::jinja
