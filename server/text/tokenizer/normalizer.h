#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/checkpoint/json_field.h"

namespace outrider {

// tokenizer.json's "normalizer": NFC, Prepend and Replace. Immutable and thread-safe.
class Normalizer {
 public:
  // Throws Error for any other component.
  explicit Normalizer(const JsonField& field);

  std::string Apply(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
};

// A "Replace" component with a literal pattern, which decoders use too.
struct Replacement {
  static Replacement Read(const JsonField& field);

  std::string operator()(std::string_view text) const;

  std::string from;  // Never empty.
  std::string to;
};

}  // namespace outrider
