// Damaged and extreme PyTorch files. test_torch_file.py has those that torch.save writes.

#include "runtime/checkpoint/torch_file.h"

#include <fmt/core.h>

#include <limits>
#include <utility>

#include "tests/support/errors.h"
#include "tests/support/mutations.h"

namespace outrider::test {
namespace {

using Numbers = std::vector<int64_t>;

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr int kStorageElements = 60;

template <typename Integer>
std::string Bytes(Integer number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string String(const std::string& text) { return "X" + Bytes<uint32_t>(text.size()) + text; }
std::string Integer(int64_t number) { return "\x8a\x08" + Bytes(number); }

std::string Tuple(const Numbers& numbers) {
  std::string pickle = "(";
  for (const int64_t number : numbers) pickle += Integer(number);
  return pickle + "t";
}

// A view of the one storage, whose int16 elements are 0, 1, 2 and so on.
struct View {
  std::string Pickled() const {
    return fmt::format(
        "ctorch._utils\n_rebuild_tensor_v2\n(({}ctorch\nShortStorage\n{}{}{}tQ{}{}{}\x89}}tR",
        String("storage"), String("0"), String("cpu"), Integer(kStorageElements), Integer(offset),
        Tuple(shape), Tuple(strides));
  }

  // In row-major order, where each element lies. That is also its value.
  Numbers Positions() const {
    Numbers positions{offset};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (const int64_t start : std::exchange(positions, {})) {
        for (int64_t i = 0; i < shape[axis]; ++i) positions.push_back(start + i * strides[axis]);
      }
    }
    return positions;
  }

  int64_t offset = 0;
  Numbers shape;
  Numbers strides;
};

// One tensor under two names, the second time from the memo.
std::string StateDict(const View& view) {
  return fmt::format("\x80\2ccollections\nOrderedDict\n)R({}{}q\1{}h\1u}}b.", String("a"),
                     view.Pickled(), String("b"));
}

// Offsets go in ZIP64 fields. What the reader has no use for is zero.
std::string Archive(const std::string& pickle) {
  using Entry = std::pair<std::string, std::string>;
  const auto zeros = [](size_t count) { return std::string(count, 0); };
  std::string storage;
  for (int16_t i = 0; i < kStorageElements; ++i) storage += Bytes(i);
  std::string entries;
  std::string directory;
  for (const auto& [name, contents] : {Entry("m/data.pkl", pickle), Entry("m/data/0", storage)}) {
    const std::string name_size = Bytes<uint16_t>(name.size());
    directory += fmt::format("PK\1\2{0}{1}{1}{2}{3}{4}{5}{6}{7}{8}{9}", zeros(16),
                             Bytes<uint32_t>(contents.size()), name_size, Bytes<uint16_t>(12),
                             zeros(10), Bytes(-1), name, Bytes<uint16_t>(1), Bytes<uint16_t>(8),
                             Bytes<uint64_t>(entries.size()));
    entries += fmt::format("PK\3\4{}{}{}{}{}", zeros(22), name_size, zeros(2), name, contents);
  }
  return fmt::format("{}{}PK\6\6{}{}{}PK\6\7{}{}{}PK\5\6{}", entries, directory, zeros(36),
                     Bytes<uint64_t>(directory.size()), Bytes<uint64_t>(entries.size()), zeros(4),
                     Bytes<uint64_t>(entries.size() + directory.size()), zeros(4), zeros(18));
}

// Reads every byte of every tensor, and returns the last one's as int16 elements.
Numbers Read(const std::string& archive) {
  // With no spare room, so that a sanitizer sees a read past the end.
  const std::vector<char> contents(archive.begin(), archive.end());
  std::vector<int16_t> elements;
  for (const auto& [tensor, type, copy] :
       ParseTorchFile(std::as_bytes(std::span(contents)), "w.bin")) {
    BOOST_REQUIRE(std::ssize(tensor.bytes) == 2 * tensor.Elements());
    elements.resize(tensor.Elements());
    std::ranges::copy(tensor.bytes, std::as_writable_bytes(std::span(elements)).begin());
  }
  return {elements.begin(), elements.end()};
}

void CheckTorchFileRefused(const std::string& archive, std::string_view cause) {
  CheckError([&] { Read(archive); }, {"w.bin: ", cause});
}

View RandomView(Dice& dice) {
  View view{.offset = static_cast<int64_t>(dice.Below(30))};
  for (size_t rank = dice.Below(5); rank > 0; --rank) {
    view.shape.push_back(dice.Below(5));
    view.strides.push_back(dice.Below(dice.OneIn(2) ? 4 : 20));
  }
  return view;
}

BOOST_FIXTURE_TEST_SUITE(torch_file, Dice)

BOOST_AUTO_TEST_CASE(AViewIsReadInRowMajorOrderUnlessItLeavesItsStorage) {
  for (int trial = 0; trial < 2000; ++trial) {
    const View view = RandomView(*this);
    const Numbers positions = view.Positions();
    if (positions.empty() || positions.back() < kStorageElements) {
      BOOST_TEST(Read(Archive(StateDict(view))) == positions);
    } else {
      CheckTorchFileRefused(Archive(StateDict(view)), "past the end of its storage");
    }
  }
}

BOOST_AUTO_TEST_CASE(ADamagedFileIsRefusedOrStaysInsideItself) {
  constexpr std::string_view kWords[] = {
      "(",     "t",   ")",    "R",    "Q",    "}",    "]",
      "b",     "s",   "u",    "a",    "e",    "N",    "K\1",
      "q\1",   "h\1", "\x85", "\x86", "\x93", "\x94", "\xff\xff\xff\xff",
      "PK\5\6"};
  Trials trials("w.bin: ");
  for (int trial = 0; trial < 10'000; ++trial) {
    const std::string pickle = StateDict(RandomView(*this));
    std::string damaged = Archive(OneIn(2) ? MutateText(pickle, kWords, *this) : pickle);
    // An edit that moves bytes seldom leaves a directory to read, so most are made in place.
    if (OneIn(8)) {
      damaged = MutateText(damaged, kWords, *this);
    } else {
      damaged[Below(damaged.size())] = static_cast<char>(Below(256));
    }
    trials.Run(damaged, [&] { Read(damaged); });
  }
  trials.CheckBothHappened();
}

BOOST_AUTO_TEST_CASE(RefusesAFileOrAPickleCutAtAnyByte) {
  const std::string pickle = StateDict({});
  for (size_t size = 0; size < pickle.size(); ++size) {
    CheckTorchFileRefused(Archive(pickle.substr(0, size)), "truncated");
  }
  const std::string whole = Archive(pickle);
  for (size_t size = 0; size < whole.size(); ++size)
    CheckTorchFileRefused(whole.substr(0, size), "truncated");
}

BOOST_AUTO_TEST_CASE(RefusesExtremeViews) {
  const auto check = [](const View& view, std::string_view cause) {
    CheckTorchFileRefused(Archive(StateDict(view)), cause);
  };
  check({-1, {}, {}}, "a has a malformed offset");
  check({1, {2}, {-1}}, "a has a malformed stride");
  check({0, Numbers(65, 1), Numbers(65, 1)}, "a has a malformed shape");
  check({0, {1, 1}, {1}}, "2 dimensions, but 1 strides");
  check({kLargest, {}, {}}, "overflows");
  check({0, {3}, {kLargest / 2}}, "overflows");
  check({0, {0, kLargest / 2, 4}, {0, 0, 0}}, "overflows");
  check({0, {kLargest / 2}, {0}}, "a expands to");
  check({0, {400'000}, {0}}, "b expands to 800000 bytes");
}

BOOST_AUTO_TEST_CASE(RefusesExtremePickles) {
  CheckTorchFileRefused(Archive("\x80\2)" + std::string(300'000, '\x85') + "."),
                        "not hold a state dict");
  CheckTorchFileRefused(Archive("\x80\2" + std::string(5'000'000, '(')), "too long");
  CheckTorchFileRefused(Archive("\x80\2}q\1" + String("cycle") + "h\1s."), "cycle is not a tensor");
  CheckTorchFileRefused(Archive("\x80\2j\xff\xff\xff\xff."), "never stored");
  CheckTorchFileRefused(Archive("\x80\2N(\x85t."), "lacks its operands");
  CheckTorchFileRefused(Archive("\x80\2(imath\nsqrt\n."), "opcode 0x69");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
