#pragma once

#include <boost/test/unit_test.hpp>
#include <chrono>
#include <functional>
#include <thread>

namespace outrider::test {

// For what another thread does. It fails the test after a minute.
inline void WaitUntil(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!holds()) {
    BOOST_TEST_REQUIRE((std::chrono::steady_clock::now() < deadline), "it never happened");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace outrider::test
