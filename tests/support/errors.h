#pragma once

#include <boost/test/unit_test.hpp>
#include <initializer_list>
#include <string_view>

#include "outrider/error.h"

namespace outrider::test {

// Checks that `action` throws an Error whose message holds every one of `parts`.
template <typename Action>
void CheckError(const Action& action, std::initializer_list<std::string_view> parts) {
  try {
    action();
    BOOST_ERROR("expected an error that mentions: " << *parts.begin());
  } catch (const Error& error) {
    const std::string_view message = error.what();
    for (const std::string_view part : parts) {
      BOOST_TEST(message.find(part) != std::string_view::npos,
                 "'" << part << "' is missing from: " << message);
    }
  }
}

}  // namespace outrider::test
