#include "runtime/log/background_writer.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <boost/test/unit_test.hpp>
#include <future>
#include <optional>
#include <sstream>

namespace outrider::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t kCapacity = 20000;
constexpr int kPipeBytes = 4096;

// A writer to a small pipe, which nobody reads until Read is called.
struct PipedWriter {
  PipedWriter() {
    BOOST_REQUIRE(pipe(ends.data()) == 0);
    BOOST_REQUIRE(fcntl(ends[1], F_SETPIPE_SZ, kPipeBytes) >= 0);
  }
  ~PipedWriter() {
    close(ends[0]);
    writer.reset();
    close(ends[1]);
  }

  void Start(std::chrono::milliseconds patience = 1h) {
    writer.emplace(ends[1], BackgroundWriter::Options{kCapacity, patience, [](int64_t lines) {
                                                        return fmt::format("lost {}\n", lines);
                                                      }});
  }

  void AddNumbers(int count) {
    for (int i = 0; i < count; ++i) writer->Add(fmt::format("{:09}\n", added++));
  }

  // All that is written before a flush returns.
  std::string Read() {
    auto text = std::async(std::launch::async, [this] {
      std::string all;
      std::array<char, 512> piece{};
      while (!all.ends_with('\0')) {
        const ssize_t size = read(ends[0], piece.data(), piece.size());
        if (size <= 0) break;
        all.append(piece.data(), size);
      }
      return all.substr(0, all.size() - 1);
    });
    writer->Flush();
    fcntl(ends[1], F_SETFL, 0);
    BOOST_REQUIRE(write(ends[1], "", 1) == 1);
    return text.get();
  }

  // Checks that each number is in its place or counted there, and returns how many are counted.
  int CountLost(const std::string& text) const {
    int next = 0;
    int lost = 0;
    std::istringstream words(text);
    for (std::string word; words >> word;) {
      int count = 1;
      if (word == "lost") {
        words >> count;
        lost += count;
      } else if (word == "important") {
        count = 0;
      } else {
        BOOST_REQUIRE_EQUAL(std::stoi(word), next);
      }
      next += count;
    }
    BOOST_TEST(next == added);
    return lost;
  }

  std::array<int, 2> ends{};
  std::optional<BackgroundWriter> writer;
  int added = 0;
};

BOOST_FIXTURE_TEST_SUITE(background_writer, PipedWriter)

BOOST_AUTO_TEST_CASE(LinesWithinTheCapacityAllArriveInOrder) {
  Start();
  AddNumbers(kCapacity / 10);
  BOOST_TEST(CountLost(Read()) == 0);
}

BOOST_AUTO_TEST_CASE(ANonBlockingPipeLosesNothing) {
  BOOST_REQUIRE(fcntl(ends[1], F_SETFL, O_NONBLOCK) == 0);
  Start();
  AddNumbers(kCapacity / 10);
  BOOST_TEST(CountLost(Read()) == 0);
}

BOOST_AUTO_TEST_CASE(LinesPastTheCapacityAreCountedInTheirPlace) {
  Start();
  AddNumbers(50000);
  writer->Add("important\n", /*important=*/true);
  AddNumbers(50000);
  std::string text = Read();
  BOOST_TEST(text.size() < kCapacity + 3 * kPipeBytes);
  BOOST_TEST(text.find("important\n") != std::string::npos);
  AddNumbers(1);
  text += Read();
  BOOST_TEST(text.ends_with("000100000\n"));
  BOOST_TEST(CountLost(text) > 90000);
}

BOOST_AUTO_TEST_CASE(ALineLargerThanTheCapacityIsCounted) {
  Start();
  writer->Add(std::string(kCapacity, 'a') + '\n');
  BOOST_TEST(Read() == "lost 1\n");
}

BOOST_AUTO_TEST_CASE(AFlushGivesUpOnAPausedReader) {
  Start(/*patience=*/5ms);
  AddNumbers(kCapacity / 10);
  writer->Flush();
  std::array<char, kCapacity> text{};
  BOOST_TEST(read(ends[0], text.data(), text.size()) < std::ssize(text));
}

BOOST_AUTO_TEST_CASE(LinesThatAFullDiskRefusedAreCountedOnceItHasRoom) {
  const int working = dup(ends[1]);
  const int full = open("/dev/full", O_WRONLY);
  BOOST_REQUIRE(dup2(full, ends[1]) == ends[1]);
  Start();
  AddNumbers(3);
  writer->Flush();
  BOOST_REQUIRE(dup2(working, ends[1]) == ends[1]);
  close(full);
  close(working);
  AddNumbers(1);
  BOOST_TEST(Read() == "lost 3\n000000003\n");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
