#include "server/text/chat_template/value.h"

#include <algorithm>
#include <cstdlib>

namespace outrider::jinja {
namespace {

// Roughly what an item takes beside its text: the Value, and the block that it points to.
constexpr size_t kItemBytes = 64;

}  // namespace

Value::Value(std::string text) {
  CheckValueBytes(text.size());
  data_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List list) : data_(std::make_shared<const List>(std::move(list))) {}
Value::Value(Dict dict) : data_(std::make_shared<const Dict>(std::move(dict))) {}
Value::Value(LongInt number) : data_(std::make_shared<const LongInt>(std::move(number))) {}
Value::Value(Loop loop) : data_(std::make_shared<const Loop>(std::move(loop))) {}
Value::Value(Function function) : data_(std::make_shared<const Function>(std::move(function))) {}

Value Value::Undefined(std::string why) {
  Value value;
  value.data_ = std::make_shared<const Missing>(Missing{std::move(why)});
  return value;
}

bool Value::IsTruthy() const {
  if (IsNumber()) return AsFloat() != 0;
  if (IsString()) return !AsString().empty();
  if (IsList()) return !AsList().Items().empty();
  if (IsDict()) return !AsDict().Entries().empty();
  return !IsNone() && !IsUndefined();
}

std::string_view Value::TypeName() const {
  constexpr std::string_view kNames[] = {"none",  "undefined", "bool",      "int",
                                         "float", "str",       "list",      "dict",
                                         "loop",  "function",  "namespace", "long int"};
  return IsList() && AsList().IsTuple() ? "tuple" : kNames[data_.index()];
}

void Value::CheckDefined() const {
  if (IsUndefined()) throw Fault(std::get<Shared<Missing>>(data_)->why);
}

template <typename T>
const T& Value::Get(std::string_view expected) const {
  if (const T* held = std::get_if<T>(&data_)) return *held;
  CheckDefined();
  Fail("expected {}, got {}", expected, TypeName());
}

int64_t Value::AsInt() const { return IsBool() ? std::get<bool>(data_) : Get<int64_t>("an int"); }
double Value::AsFloat() const {
  if (IsLongInt()) return std::strtod(AsLongInt().digits.c_str(), nullptr);
  return IsIntegral() ? AsInt() : Get<double>("a number");
}
const LongInt& Value::AsLongInt() const { return *Get<Shared<LongInt>>("an int"); }
const std::string& Value::AsString() const { return *Get<Shared<std::string>>("a string"); }
const List& Value::AsList() const { return *Get<Shared<List>>("a list"); }
const Dict& Value::AsDict() const { return *Get<Shared<Dict>>("a dict"); }
const Loop& Value::AsLoop() const { return *Get<Shared<Loop>>("a loop"); }
const Function& Value::AsFunction() const { return *Get<Shared<Function>>("a function"); }
Namespace& Value::AsNamespace() const { return *Get<Namespace*>("a namespace"); }

size_t Value::OwnedBytes() const {
  const auto is_sole_owner = []<typename T>(const T& held) {
    if constexpr (requires { held.use_count(); }) return held.use_count() == 1;
    return false;
  };
  if (!std::visit(is_sole_owner, data_)) return 0;
  size_t bytes = 0;
  if (IsList()) {
    for (const Value& item : AsList().Items()) bytes += kItemBytes + item.OwnedBytes();
  } else if (IsDict()) {
    for (const auto& [key, item] : AsDict().Entries()) {
      bytes += 2 * kItemBytes + key.OwnedBytes() + item.OwnedBytes();
    }
  } else if (IsString()) {
    bytes = AsString().size();
  }
  return bytes;
}

Extent Extent::Of(const Value& value) {
  if (value.IsString()) return {.bytes = value.AsString().size()};
  if (value.IsLongInt()) return {.bytes = value.AsLongInt().digits.size()};
  if (value.IsList()) return value.AsList().extent_;
  if (value.IsDict()) return value.AsDict().extent_;
  if (value.GetKind() == Value::Kind::kLoop) return Of(value.AsLoop().items);
  if (value.IsUndefined()) {
    return {.bytes = std::get<Value::Shared<Value::Missing>>(value.data_)->why.size()};
  }
  return {};
}

void Extent::Include(const Value& item) {
  const Extent part = Of(item);
  bytes += kItemBytes + part.bytes;
  depth = std::max(depth, part.depth + 1);
  CheckValueBytes(bytes);
  if (depth > kMaxValueDepth) Fail("a value is nested more than {} deep", kMaxValueDepth);
}

List::List(const std::vector<Value>& items, bool is_tuple) : is_tuple_(is_tuple) {
  for (const Value& item : items) Add(item);
}

void List::Add(Value item) {
  extent_.Include(item);
  items_.push_back(std::move(item));
}

void Dict::Set(const Value& key, Value value) {
  extent_.Include(key);
  extent_.Include(value);
  if (const Value* old = Find(key)) {
    *const_cast<Value*>(old) = std::move(value);
    return;
  }
  positions_by_hash_.emplace(Hash(key), entries_.size());
  entries_.emplace_back(key, std::move(value));
}

const Value* Dict::Find(const Value& key) const {
  for (auto [at, end] = positions_by_hash_.equal_range(Hash(key)); at != end; ++at) {
    if (entries_[at->second].first == key) return &entries_[at->second].second;
  }
  return nullptr;
}

List Dict::Keys() const {
  List keys;
  for (const auto& entry : entries_) keys.Add(entry.first);
  return keys;
}

List Dict::Values() const {
  List values;
  for (const auto& entry : entries_) values.Add(entry.second);
  return values;
}

List Dict::Pairs() const {
  List pairs;
  for (const auto& [key, value] : entries_) pairs.Add(List({key, value}, /*is_tuple=*/true));
  return pairs;
}

bool operator==(const Value& a, const Value& b) {
  if (a.IsIntegral() && b.IsIntegral()) return a.AsInt() == b.AsInt();
  if (a.IsNumber() && b.IsNumber()) return a.AsFloat() == b.AsFloat();
  if (a.TypeName() != b.TypeName()) return false;
  switch (a.GetKind()) {
    case Value::Kind::kString:
      return a.AsString() == b.AsString();
    case Value::Kind::kList:
      return a.AsList().Items() == b.AsList().Items();
    case Value::Kind::kDict:
      return a.AsDict().Entries().size() == b.AsDict().Entries().size() &&
             std::ranges::all_of(a.AsDict().Entries(), [&](const auto& entry) {
               const Value* other = b.AsDict().Find(entry.first);
               return other != nullptr && *other == entry.second;
             });
    case Value::Kind::kLoop:
      return &a.AsLoop() == &b.AsLoop();
    case Value::Kind::kFunction:
      return &a.AsFunction() == &b.AsFunction();
    case Value::Kind::kNamespace:
      return &a.AsNamespace() == &b.AsNamespace();
    default:
      return true;
  }
}

size_t Hash(const Value& value) {
  if (value.IsString()) return std::hash<std::string>()(value.AsString());
  if (value.IsNumber()) return std::hash<double>()(value.AsFloat());
  if (value.IsNone() || value.IsUndefined()) return 0;
  if (!value.IsList() || !value.AsList().IsTuple()) Fail("a {} cannot be a key", value.TypeName());
  size_t hash = 0;
  for (const Value& item : value.AsList().Items()) hash = hash * 31 + Hash(item);
  return hash;
}

}  // namespace outrider::jinja
