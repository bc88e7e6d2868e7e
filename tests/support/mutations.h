#pragma once

// Seeded damage to text and JSON, for the property tests of parsers.

#include <boost/json/parse.hpp>
#include <boost/json/value.hpp>
#include <boost/test/unit_test.hpp>
#include <cstdlib>
#include <iterator>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/error.h"

namespace outrider::test {

// Gives the same draws on every run. OUTRIDER_TEST_SEED chooses others.
class Dice {
 public:
  Dice() {
    if (const char* seed = std::getenv("OUTRIDER_TEST_SEED")) engine_.seed(std::stoul(seed));
  }

  size_t Below(size_t bound) { return engine_() % bound; }
  bool OneIn(size_t odds) { return Below(odds) == 0; }
  const auto& Pick(const auto& items) { return std::data(items)[Below(std::size(items))]; }

  // Up to `most` picks, one after another.
  std::string Join(std::span<const std::string_view> parts, size_t most) {
    std::string text;
    for (size_t count = Below(most + 1); count > 0; --count) text += Pick(parts);
    return text;
  }

 private:
  std::mt19937 engine_;
};

// Makes one to three edits: a cut, a copy, a changed byte, or one of `words` put in.
inline std::string MutateText(std::string text, std::span<const std::string_view> words,
                              Dice& dice) {
  for (size_t edits = 1 + dice.Below(3); edits > 0 && !text.empty(); --edits) {
    const size_t at = dice.Below(text.size());
    const size_t size = 1 + dice.Below(dice.OneIn(8) ? text.size() : 8);
    switch (dice.Below(4)) {
      case 0:
        text.erase(at, size);
        break;
      case 1:
        text.insert(at, text.substr(dice.Below(text.size()), size));
        break;
      case 2:
        text[at] = static_cast<char>(dice.Below(256));
        break;
      default:
        text.insert(at, dice.Pick(words));
    }
  }
  return text;
}

// Appends every value within `value`.
inline void ListMembers(boost::json::value& value, std::vector<boost::json::value*>& members) {
  const auto visit = [&](boost::json::value& member) {
    members.push_back(&member);
    ListMembers(member, members);
  };
  if (auto* array = value.if_array()) {
    for (boost::json::value& item : *array) visit(item);
  } else if (auto* object = value.if_object()) {
    for (auto& entry : *object) visit(entry.value());
  }
}

// Makes one or two edits: a value loses a member, or becomes an awkward one or a copy of another.
inline boost::json::value MutateJson(boost::json::value document, Dice& dice) {
  static const boost::json::array awkward = boost::json::parse(R"([
      null, true, false, "", " ", "a", "▁", "\u0000", "../x", [], [[]], [0], {}, {"": 0},
      -1, 0, 1, 2, 3, 7, 64, 4096, 2147483647, 2147483648, 4611686018427387904,
      9223372036854775807, 18446744073709551615, -9223372036854775808,
      -0.0, 0.5, 2.0, 1e-6, 1e-300, 1e6, 1e300])")
                                                .as_array();
  for (size_t edits = 1 + dice.Below(2); edits > 0; --edits) {
    std::vector<boost::json::value*> members;
    ListMembers(document, members);
    if (members.empty()) break;
    boost::json::value& target = dice.OneIn(8) ? document : *dice.Pick(members);
    const bool shrinks = &target == &document || dice.OneIn(2);
    if (auto* object = target.if_object(); shrinks && object != nullptr && !object->empty()) {
      object->erase(object->begin() + dice.Below(object->size()));
    } else if (auto* array = target.if_array(); shrinks && array != nullptr && !array->empty()) {
      array->erase(array->begin() + dice.Below(array->size()));
    } else {
      target = boost::json::value(dice.OneIn(3) ? *dice.Pick(members) : dice.Pick(awkward));
    }
  }
  return document;
}

// Runs a parser on many inputs. It must take each one, or refuse it with an Error.
class Trials {
 public:
  // A refusal must mention `source`, such as the file's name.
  explicit Trials(std::string_view source) : source_(source) {}

  // `input` is shown if anything fails.
  template <typename Action>
  void Run(std::string_view input, const Action& action) {
    BOOST_TEST_CONTEXT("input: " << input) {
      try {
        action();
        ++taken_;
      } catch (const Error& error) {
        ++refused_;
        const std::string_view message = error.what();
        BOOST_TEST(message.find(source_) != std::string_view::npos, message);
      } catch (const std::exception& error) {
        BOOST_ERROR("not an Error: " << error.what());
      }
    }
  }

  // Inputs that are nearly all taken, or nearly all refused, would test little.
  void CheckBothHappened() const {
    BOOST_TEST_MESSAGE(taken_ << " taken, " << refused_ << " refused");
    BOOST_TEST(20 * taken_ > refused_);
    BOOST_TEST(20 * refused_ > taken_);
  }

 private:
  std::string source_;
  int taken_ = 0;
  int refused_ = 0;
};

}  // namespace outrider::test
