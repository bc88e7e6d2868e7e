// What only the CPU device has: threads, and the limits of the machine.
#include <hwy/targets.h>
#include <sys/mman.h>
#include <unistd.h>

#include <boost/test/unit_test.hpp>
#include <cstdlib>
#include <string>
#include <vector>

#include "outrider/operations.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/machine.h"
#include "runtime/cpu/stall_guard.h"
#include "tests/runtime/device/attention_rig.h"
#include "tests/support/device_data.h"
#include "tests/support/errors.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

HostMatrix ProductOn(int threads, DType stored, int rows) {
  const auto device = MakeCpuDevice(threads);
  const std::vector<StoredTensor> parts{{"weights", stored, {333, 264}, {}, DummyValues{1, 0, 1}}};
  const FramedMatrix in(*device, DType::kFloat32, RandomMatrix(rows, 264, {2, 0, 1}));
  const FramedMatrix out(*device, DType::kFloat32, rows, 333);
  device->Ops().LoadMatrix(parts, {rows})->Apply(in.View(), out.View());
  return out.Read();
}

HostMatrix AttentionOn(int threads, int rows) {
  const auto device = MakeCpuDevice(threads);
  AttentionRig rig(*device, {.heads = 9, .kv_heads = 3, .head_dim = 64});
  const std::vector<PageId> pages = rig.TakePages(1100 + rows);
  rig.Fill(TextRows(pages, 0, 1100));
  return rig.Run({TextRows(pages, 1100, 1100 + rows)});
}

// The files of a machine with 1000 KiB, of which 800 are available.
struct FakeMachine : TempDir {
  explicit FakeMachine(std::string_view groups) {
    Write("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  100 kB\nMemAvailable:  800 kB\n");
    Write("proc/self/cgroup", groups);
  }

  void CheckMemory(size_t total_bytes, size_t free_bytes) const {
    const MemoryInfo memory = cpu::MachineMemory(Path());
    BOOST_TEST(memory.total_bytes == total_bytes);
    BOOST_TEST(memory.free_bytes == free_bytes);
  }
};

// Puts OUTRIDER_CPU_ISA and Highway's dispatch back as they were.
class InstructionSetCap {
 public:
  InstructionSetCap() {
    if (const char* value = std::getenv(kVariable)) before_ = value;
  }
  InstructionSetCap(const InstructionSetCap&) = delete;
  InstructionSetCap& operator=(const InstructionSetCap&) = delete;
  ~InstructionSetCap() {
    setenv(kVariable, before_.c_str(), 1);
    hwy::DisableTargets(0);
  }

  static std::string NameUnder(const char* cap) {
    setenv(kVariable, cap, 1);
    return MakeCpuDevice(1)->Name();
  }

 private:
  static constexpr const char* kVariable = "OUTRIDER_CPU_ISA";

  std::string before_;
};

BOOST_AUTO_TEST_SUITE(cpu_only)

BOOST_AUTO_TEST_CASE(TheThreadCountChangesNoResult) {
  for (const int threads : {2, 5}) {
    for (const int rows : {1, 100}) {
      BOOST_TEST_INFO_SCOPE(threads << " threads, " << rows << " rows");
      for (const DType stored : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
        CheckIdentical(TypeName(stored), ProductOn(threads, stored, rows),
                       ProductOn(1, stored, rows));
      }
      CheckIdentical("attention", AttentionOn(threads, rows), AttentionOn(1, rows));
    }
  }
}

BOOST_AUTO_TEST_CASE(SharingPausesOnlyWhileItLosesTime) {
  using namespace std::chrono_literals;
  cpu::StallGuard guard;
  cpu::StallGuard::Clock::time_point now;
  const auto run = [&](auto wall, auto work) {
    guard.Record(now, now + wall, work);
    now += wall;
    return guard.AllowsSharing(now);
  };
  for (int round = 0; round < 5; ++round) {
    BOOST_TEST(run(10ms, 20ms));
    BOOST_TEST(run(8ms, 1ms));
  }
  BOOST_TEST(run(8ms, 1ms));
  BOOST_TEST(!run(8ms, 1ms));
  BOOST_TEST(!guard.AllowsSharing(now + 100ms));
  now += 300ms;
  BOOST_TEST(run(200us, 100us));
  BOOST_TEST(!run(1h, 1ms));
  BOOST_TEST(guard.AllowsSharing(now + 1s));
}

BOOST_AUTO_TEST_CASE(TheNameGivesTheThreads) {
  BOOST_TEST(MakeCpuDevice(1)->Name().starts_with("CPU (1 thread, "));
  BOOST_TEST(MakeCpuDevice(3)->Name().starts_with("CPU (3 threads, "));
  BOOST_TEST(MakeCpuDevice(0)->Name() == MakeCpuDevice(cpu::UsableCores())->Name());
  CheckError([] { MakeCpuDevice(-1); }, {"thread count", "-1"});
}

BOOST_FIXTURE_TEST_CASE(TheEnvironmentCapsTheInstructionSet, InstructionSetCap) {
  const std::string best = NameUnder("avx512");
  BOOST_TEST(NameUnder("") == best);
  BOOST_TEST(NameUnder("portable") == "CPU (1 thread, portable)");
  BOOST_TEST(NameUnder("avx2") == (best.ends_with("AVX-512)") ? "CPU (1 thread, AVX2)" : best));
  CheckError([] { NameUnder("sse9"); }, {"OUTRIDER_CPU_ISA", "sse9", "avx2"});
}

BOOST_AUTO_TEST_CASE(ALargeBlockTakesNoMemoryUntilItIsTouched) {
  const auto device = MakeCpuDevice(1);
  const DeviceArray<std::byte> block(*device, 256 << 20);
  std::vector<unsigned char> resident(block.Size() / getpagesize());
  BOOST_TEST_REQUIRE(mincore(block.Data(), block.Size(), resident.data()) == 0);
  BOOST_TEST(std::ranges::count_if(resident, [](unsigned char page) { return page & 1; }) == 0);
}

BOOST_AUTO_TEST_CASE(UnusableShapesAreRefused) {
  const auto device = MakeCpuDevice(1);
  CheckError([&] { AttentionRig(*device, {.heads = 3, .kv_heads = 2, .head_dim = 64}); },
             {"3", "2"});
  CheckError([&] { AttentionRig(*device, {.heads = 1, .kv_heads = 1, .head_dim = 12}); },
             {"head_dim", "12"});

  AttentionRig rig(*device, {.heads = 1, .kv_heads = 1, .head_dim = 8});
  const std::vector<KvMove> outside{{0, AttentionRig::kPages * kPageTokens}};
  CheckError([&] { rig.Attention().Move(outside); }, {"pool"});

  const DeviceMatrix matrix(*device, DType::kFloat32, 2, 16);
  CheckError([&] { rig.Attention().Store(1, matrix.View(), {}); }, {"layer 1"});
  CheckError([&] { device->Ops().GatedSilu(matrix.View(), matrix.View()); }, {"2 x 16", "2 x 32"});
  const std::vector<SampleRow> rows(2);
  CheckError(
      [&] { device->Ops().MakeSampler(1, 16)->Sample(matrix.View(), rows, nullptr, nullptr); },
      {"1 x 16", "2 x 16"});
}

BOOST_AUTO_TEST_CASE(MemoryHonoursTheTightestVersion2Group) {
  const FakeMachine machine("0::/outer/inner\n");
  machine.Write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  machine.CheckMemory(1'024'000, 819'200);

  machine.Write("sys/fs/cgroup/outer/memory.max", "500000\n");
  machine.Write("sys/fs/cgroup/outer/memory.current", "400000\n");
  machine.Write("sys/fs/cgroup/outer/memory.stat",
                "anon 1\ninactive_file 30000\nactive_file 20000\n");
  machine.CheckMemory(500'000, 150'000);

  machine.Write("sys/fs/cgroup/outer/memory.current", "600000\n");
  machine.CheckMemory(500'000, 0);
}

BOOST_AUTO_TEST_CASE(MemoryHonoursAVersion1Group) {
  const FakeMachine machine("5:cpu,cpuacct:/\n4:memory:/box\n0::/\n");
  machine.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  machine.Write("sys/fs/cgroup/memory/box/memory.limit_in_bytes", "300000\n");
  machine.Write("sys/fs/cgroup/memory/box/memory.usage_in_bytes", "100000\n");
  machine.Write("sys/fs/cgroup/memory/box/memory.stat", "total_inactive_file 5000\n");
  machine.CheckMemory(300'000, 205'000);
}

BOOST_AUTO_TEST_CASE(CoresHonourAQuota) {
  const FakeMachine machine("3:cpu,cpuacct:/\n0::/\n");
  const int cores = cpu::UsableCores(machine.Path());
  machine.Write("sys/fs/cgroup/cpu.max", "max 100000\n");
  machine.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  machine.Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  BOOST_TEST(cpu::UsableCores(machine.Path()) == cores);

  machine.Write("sys/fs/cgroup/cpu.max", "50000 100000\n");
  BOOST_TEST(cpu::UsableCores(machine.Path()) == 1);
  machine.Write("sys/fs/cgroup/cpu.max", "max 100000\n");
  machine.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  BOOST_TEST(cpu::UsableCores(machine.Path()) == 1);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
