#include "outrider/device.h"

#include <boost/test/unit_test.hpp>
#include <cstdint>
#include <numeric>
#include <vector>

#include "core/engine/time_marks.h"
#include "outrider/operations.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/device_data.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

using Ints = std::vector<int32_t>;

Ints Counting(size_t size, int32_t first) {
  Ints values(size);
  std::iota(values.begin(), values.end(), first);
  return values;
}

BOOST_AUTO_TEST_SUITE(devices)

DEVICE_TEST_CASE(DescribesItself) {
  const bool is_cpu = device.Kind() == DeviceKind::kCpu;
  BOOST_TEST(!device.Name().empty());
  BOOST_TEST((device.ActivationType() == DType::kFloat32) == is_cpu);
  const MemoryInfo memory = device.Memory();
  BOOST_TEST(memory.free_bytes > 0U);
  BOOST_TEST(memory.free_bytes <= memory.total_bytes);
}

DEVICE_TEST_CASE(AllocatesZeroedAlignedMemoryEvenWhenReused) {
  BOOST_TEST(device.Allocate(0) == nullptr);
  for (const size_t size : {1, 1, 1000, 1000, 300'000, 300'000}) {
    BOOST_TEST_INFO_SCOPE(size << " elements");
    DeviceArray<int32_t> array(device, size);
    BOOST_TEST(reinterpret_cast<uintptr_t>(array.Data()) % 256 == 0U);
    BOOST_TEST((ToHost(device, array) == Ints(size)));
    array.Upload(Counting(size, 1));
    BOOST_TEST((ToHost(device, array) == Counting(size, 1)));
  }
}

DEVICE_TEST_CASE(RefusesMoreMemoryThanItHasAndGoesOn) {
  CheckError([&] { device.Allocate(device.Memory().total_bytes * 4); }, {"memory"});
  BOOST_TEST((ToHost(device, ToDevice(device, Ints{7})) == Ints{7}));
}

DEVICE_TEST_CASE(CopiesInOrderAndLetsTheSourceBeReused) {
  constexpr int kRounds = 50;
  constexpr size_t kSize = 20'000;
  DeviceArray<int32_t> array(device, kSize);
  std::vector<Ints> seen(kRounds, Ints(kSize));
  Ints source(kSize);
  for (int round = 0; round < kRounds; ++round) {
    std::iota(source.begin(), source.end(), round);
    array.Upload(source);
    array.Download(seen[round]);
  }
  device.Wait();
  for (int round = 0; round < kRounds; ++round) {
    BOOST_TEST((seen[round] == Counting(kSize, round)), "round " << round);
  }
}

DEVICE_TEST_CASE(CopiesALargeBlock) {
  const Ints values = Counting(10'000'001, 0);
  BOOST_TEST((ToHost(device, ToDevice(device, values)) == values));
}

DEVICE_TEST_CASE(ClearsAndScatters) {
  const auto array = ToDevice(device, Counting(6, 1));
  device.Clear(array.Data() + 1, 2 * sizeof(int32_t));
  device.Scatter(array.Data(), std::vector<IndexedValue>{{5, -9}, {2, 8}});
  device.Scatter(array.Data(), {});
  BOOST_TEST(ToHost(device, array) == (Ints{1, 0, 8, 4, 5, -9}), boost::test_tools::per_element());
}

DEVICE_TEST_CASE(BucketsHoldTheirRowsAndNeverFall) {
  int first_wrong = 0;
  for (int rows = 5000; rows >= 1; --rows) {
    const int bucket = device.RowBucket(rows);
    if (bucket < rows || bucket > device.RowBucket(rows + 1) ||
        device.RowBucket(bucket) != bucket) {
      first_wrong = rows;
    }
  }
  BOOST_TEST(first_wrong == 0);
}

DEVICE_TEST_CASE(TimeMarksAreOrdered) {
  const DeviceArray<std::byte> array(device, 1 << 20);
  for (int mark = 0; mark < TimeMarks::kCount; ++mark) {
    TimeMarks(device).Set(mark);
    device.Clear(array.Data(), array.Size());
  }
  device.Wait();
  BOOST_TEST(TimeMarks(device).SecondsBetween(0, TimeMarks::kCount - 1) > 0);
}

DEVICE_TEST_CASE(ReplayKeepsRecordingsApartUntilTheyAreForgotten) {
  const FramedMatrix sum(device, device.ActivationType(), HostMatrix(1, 8));
  const auto add = [&](const DeviceArray<float>& bias) {
    return [&] { device.Ops().AddBias(sum.View(), bias.Data()); };
  };
  const auto one = ToDevice(device, std::vector<float>(8, 1));
  const auto four = ToDevice(device, std::vector<float>(8, 4));
  const auto sixteen = ToDevice(device, std::vector<float>(8, 16));
  for (int round = 0; round < 3; ++round) {
    device.Replay({&one, 0}, add(one));
    device.Replay({&one, 1}, add(four));
    device.Replay({&four, 0}, add(sixteen));
  }
  CheckIdentical("the sum", sum.Read(), HostMatrix(1, 8, 63));

  device.Forget(&one);
  device.Replay({&one, 0}, add(sixteen));
  CheckIdentical("the sum after forgetting", sum.Read(), HostMatrix(1, 8, 79));
  device.Forget(&one);
  device.Forget(&four);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
