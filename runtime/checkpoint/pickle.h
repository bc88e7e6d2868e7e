#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// What a pickle asks Python to build, as plain data. Values may be shared and may form cycles, so
// follow `items` and `entries` to a fixed depth only.
struct PickleValue {
  enum class Kind {
    // None, a float, bytes, or an integer beyond 64 bits. Its value is not kept.
    kOpaque,
    // `integer`. False and True are 0 and 1.
    kInteger,
    // `text`.
    kString,
    // `text` is "module.name".
    kGlobal,
    // `items`.
    kTuple,
    kList,
    // `entries`.
    kDict,
    // `items` are a global and its tuple of arguments. `entries` are then set on the result.
    kCall,
    // `items` is the one persistent id that stands for an object outside the pickle.
    kPersistent
  };
  struct Entry {
    const PickleValue* key;
    const PickleValue* value;
  };

  Kind kind = Kind::kOpaque;
  int64_t integer = 0;
  std::string_view text;
  std::vector<const PickleValue*> items;
  std::vector<Entry> entries;
};

// A pickle of protocol 2 to 5, limited to the opcodes that plain containers and calls need. Nothing
// is imported or called, and the attributes that it sets on objects are dropped.
class Pickle {
 public:
  // Is given each "module.name" as the pickle comes to it, and throws to refuse it.
  using GlobalCheck = std::function<void(std::string_view)>;

  // `bytes` must outlive this. Throws Error with the cause; the caller adds the file's name.
  Pickle(std::string_view bytes, const GlobalCheck& check_global);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& Root() const { return *root_; }

 private:
  class Machine;

  // Flat, so that no depth of nesting can exhaust the call stack.
  std::deque<PickleValue> values_;
  std::deque<std::string> global_names_;
  const PickleValue* root_;
};

}  // namespace outrider
