#include "server/tokenizer/json_field.h"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>

#include "outrider/error.h"

namespace outrider {
namespace {

// Tables are indexed by id, so a corrupt one must not size them.
constexpr int64_t kMaxId = (1 << 22) - 1;

}  // namespace

TokenizerField TokenizerField::operator[](std::string_view key) const {
  return {file_, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key),
          Object().if_contains(key)};
}

TokenizerField TokenizerField::At(size_t index) const {
  return {file_, fmt::format("{}[{}]", path_, index), Array().if_contains(index)};
}

std::vector<TokenizerField> TokenizerField::Elements() const {
  std::vector<TokenizerField> elements;
  if (!IsSet()) return elements;
  for (size_t i = 0; i < Array().size(); ++i) elements.push_back(At(i));
  return elements;
}

const boost::json::object& TokenizerField::Object() const {
  if (!IsObject()) FailExpecting("an object");
  return value_->get_object();
}

const boost::json::array& TokenizerField::Array() const {
  if (!IsSet() || !value_->is_array()) FailExpecting("a list");
  return value_->get_array();
}

std::string_view TokenizerField::String() const {
  if (!IsString()) FailExpecting("a string");
  return value_->get_string();
}

std::string_view TokenizerField::NonEmptyString() const {
  if (String().empty()) Fail("must not be empty");
  return String();
}

double TokenizerField::Number() const {
  if (!IsSet() || !value_->is_number()) FailExpecting("a number");
  return value_->to_number<double>();
}

bool TokenizerField::BoolOr(bool fallback) const {
  if (!IsSet()) return fallback;
  if (!value_->is_bool()) FailExpecting("true or false");
  return value_->get_bool();
}

TokenId TokenizerField::Id() const {
  if (!IsSet() || !value_->is_int64() || value_->get_int64() < 0 || value_->get_int64() > kMaxId) {
    FailExpecting(fmt::format("a token id from 0 to {}", kMaxId));
  }
  return static_cast<TokenId>(value_->get_int64());
}

std::vector<TokenizerField> TokenizerField::Steps(std::string_view list) const {
  if (!IsSet()) return {};
  if (Type() != "Sequence") return {*this};
  const TokenizerField members = (*this)[list];
  std::vector<TokenizerField> steps;
  for (size_t i = 0; i < members.Array().size(); ++i) {
    for (TokenizerField& step : members.At(i).Steps(list)) steps.push_back(std::move(step));
  }
  return steps;
}

void TokenizerField::Fail(std::string_view problem) const {
  throw Error(fmt::format("{}: {}: {}", file_, path_, problem));
}

void TokenizerField::Refuse() const {
  if (value_ == nullptr) Fail("is missing");
  Fail(fmt::format("{} is not supported", boost::json::serialize(*value_)));
}

void TokenizerField::FailExpecting(std::string_view kind) const {
  Fail(fmt::format("{}must be {}", value_ == nullptr ? "is missing; it " : "", kind));
}

}  // namespace outrider
