#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "server/text/chat_template/budget.h"

namespace outrider::jinja {

class Dict;
class List;
class Value;
struct Call;
struct Loop;

using Function = std::function<Value(const Call&)>;

// The one thing that a template can change. The evaluator owns it, so cycles do no harm.
using Namespace = std::unordered_map<std::string, Value>;

// An integer past 64 bits. It prints exactly, and computes as a float.
struct LongInt {
  std::string digits;
};

// A Python value. It is immutable, and copies share their contents.
class Value {
 public:
  // In the order of the alternatives of `data_`.
  enum class Kind {
    kNone,
    kUndefined,
    kBool,
    kInt,
    kFloat,
    kString,
    kList,
    kDict,
    kLoop,
    kFunction,
    kNamespace,
    kLongInt
  };

  Value() = default;
  Value(std::same_as<bool> auto flag) : data_(flag) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Value(T number) : data_(static_cast<int64_t>(number)) {}
  Value(double number) : data_(number) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(List list);
  Value(Dict dict);
  explicit Value(LongInt number);
  explicit Value(Loop loop);
  explicit Value(Function function);
  explicit Value(Namespace& space) : data_(&space) {}

  // `why` is the fault to report if the value is put to any use that needs it defined.
  static Value Undefined(std::string why);

  Kind GetKind() const { return static_cast<Kind>(data_.index()); }
  bool IsNone() const { return GetKind() == Kind::kNone; }
  bool IsUndefined() const { return GetKind() == Kind::kUndefined; }
  bool IsBool() const { return GetKind() == Kind::kBool; }
  bool IsIntegral() const { return IsBool() || GetKind() == Kind::kInt; }
  bool IsNumber() const { return IsIntegral() || IsLongInt() || GetKind() == Kind::kFloat; }
  bool IsLongInt() const { return GetKind() == Kind::kLongInt; }
  bool IsString() const { return GetKind() == Kind::kString; }
  bool IsList() const { return GetKind() == Kind::kList; }
  bool IsDict() const { return GetKind() == Kind::kDict; }
  bool IsTruthy() const;
  std::string_view TypeName() const;

  // Each throws Fault on a value of another kind. A bool is an int, and an int is a float.
  int64_t AsInt() const;
  double AsFloat() const;
  const std::string& AsString() const;
  const List& AsList() const;
  const Dict& AsDict() const;
  const LongInt& AsLongInt() const;
  const Loop& AsLoop() const;
  const Function& AsFunction() const;
  Namespace& AsNamespace() const;
  void CheckDefined() const;

  // The memory that no other value shares: what it cost to make this one.
  size_t OwnedBytes() const;

 private:
  friend struct Extent;
  struct Missing {
    std::string why;
  };
  template <typename T>
  using Shared = std::shared_ptr<const T>;

  template <typename T>
  const T& Get(std::string_view expected) const;

  std::variant<std::monostate, Shared<Missing>, bool, int64_t, double, Shared<std::string>,
               Shared<List>, Shared<Dict>, Shared<Loop>, Shared<Function>, Namespace*,
               Shared<LongInt>>
      data_;
};

// A container's size and depth, with a shared part counted each time that it appears. Bounding
// these bounds every walk over a value, its destructor included.
struct Extent {
  static Extent Of(const Value& value);
  void Include(const Value& item);  // Throws Fault past the limits.

  size_t bytes = 0;
  int depth = 0;
};

// A list or a tuple.
class List {
 public:
  List() = default;
  explicit List(const std::vector<Value>& items, bool is_tuple = false);

  void Add(Value item);
  const std::vector<Value>& Items() const { return items_; }
  bool IsTuple() const { return is_tuple_; }

 private:
  friend struct Extent;
  std::vector<Value> items_;
  Extent extent_;
  bool is_tuple_ = false;
};

// Keeps its keys in the order of their first insertion.
class Dict {
 public:
  void Set(const Value& key, Value value);
  const Value* Find(const Value& key) const;
  const std::vector<std::pair<Value, Value>>& Entries() const { return entries_; }

  List Keys() const;
  List Values() const;
  List Pairs() const;

 private:
  friend struct Extent;
  std::vector<std::pair<Value, Value>> entries_;
  std::unordered_multimap<size_t, size_t> positions_by_hash_;
  Extent extent_;
};

// The `loop` variable.
struct Loop {
  Value items;
  size_t index = 0;
};

// Python's ==.
bool operator==(const Value& a, const Value& b);

// Agrees with ==. Throws Fault on what cannot be a dict's key.
size_t Hash(const Value& value);

}  // namespace outrider::jinja
