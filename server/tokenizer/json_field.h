#pragma once

#include <boost/json/value.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/types.h"

namespace outrider {

// A value in a JSON file that knows where it is. Each accessor throws Error, naming the file and
// the field, if the value is of another kind. The document and `file` must outlive it.
class TokenizerField {
 public:
  TokenizerField(std::string_view file, const boost::json::value& root)
      : file_(file), value_(&root) {}

  // Whether it is there and not null.
  bool IsSet() const { return value_ != nullptr && !value_->is_null(); }
  bool IsString() const { return IsSet() && value_->is_string(); }
  bool IsObject() const { return IsSet() && value_->is_object(); }

  // A member, which may be missing.
  TokenizerField operator[](std::string_view key) const;
  TokenizerField At(size_t index) const;
  // None if it is not set.
  std::vector<TokenizerField> Elements() const;

  const boost::json::object& Object() const;
  const boost::json::array& Array() const;
  std::string_view String() const;
  std::string_view NonEmptyString() const;
  double Number() const;
  bool BoolOr(bool fallback) const;
  TokenId Id() const;

  // The steps of a pipeline component, with any "Sequence" opened through its `list` member.
  std::vector<TokenizerField> Steps(std::string_view list) const;
  std::string_view Type() const { return (*this)["type"].String(); }

  [[noreturn]] void Fail(std::string_view problem) const;
  // Fails, quoting the value as unsupported.
  [[noreturn]] void Refuse() const;

 private:
  TokenizerField(std::string_view file, std::string path, const boost::json::value* value)
      : file_(file), path_(std::move(path)), value_(value) {}

  [[noreturn]] void FailExpecting(std::string_view kind) const;

  std::string_view file_;
  std::string path_;
  const boost::json::value* value_;
};

}  // namespace outrider
