#include "runtime/log/long_task.h"

#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/spdlog.h>

#include <boost/test/unit_test.hpp>

#include "runtime/checkpoint/weights.h"
#include "runtime/library/device_spec.h"
#include "runtime/models/model_blueprint.h"
#include "runtime/network/dense_loader.h"
#include "runtime/network/network_weights.h"

namespace outrider::test {
namespace {

using namespace std::chrono_literals;

struct CapturedLog {
  CapturedLog() {
    spdlog::set_default_logger(std::make_shared<spdlog::logger>("test", sink));
    LongTask::interval = 1ms;
  }

  int Count(std::string_view part) const {
    return std::ranges::count_if(sink->last_formatted(), [&](const std::string& line) {
      return line.find(part) != std::string::npos;
    });
  }

  void Await(std::string_view part, int lines = 1) const {
    for (int tries = 0; Count(part) < lines; ++tries) {
      BOOST_REQUIRE_MESSAGE(tries < 60000, "the log never says " << part);
      std::this_thread::sleep_for(1ms);
    }
  }

  std::shared_ptr<spdlog::sinks::ringbuffer_sink_mt> sink =
      std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(10000);
};

BOOST_FIXTURE_TEST_SUITE(long_task, CapturedLog)

BOOST_AUTO_TEST_CASE(AQuickTaskLogsNothing) {
  LongTask::interval = 1h;
  LongTask("Loading", 5, "tensors").Advance(5);
  BOOST_TEST(Count("Loading") == 0);
}

BOOST_AUTO_TEST_CASE(LinesKeepComingWhileOnePartTakesLong) {
  LongTask task("Loading", 5, "tensors");
  task.Advance(2);
  Await("Loading: 2 of 5 tensors, ", 3);
  task.Advance(1);
  Await("Loading: 3 of 5 tensors, ");
}

BOOST_AUTO_TEST_CASE(ATaskIsSilentWhileAnotherRunsWithinIt) {
  const LongTask outer("Starting");
  int before = 0;
  {
    const LongTask inner("Loading");
    before = Count("Starting: ");
    Await("Loading: ", 20);
    // One may have been under way.
    BOOST_TEST(Count("Starting: ") <= before + 1);
  }
  Await("Starting: ", before + 2);
}

// Goes on only once the log has shown how far the load is.
class WatchedLoader final : public Quantizer {
 public:
  WatchedLoader(Device& device, const CapturedLog& log, int done, int total)
      : dense_(device.Ops(), LinearUse{4}), log_(log), total_(total), done_(done) {}

  std::unique_ptr<Linear> Load(const WeightRequest& request) override {
    log_.Await(fmt::format("Quantizing m: {} of {} matrices, ", done_, total_));
    done_ += std::ssize(request.stack.modules);
    return dense_.Load(request);
  }

 private:
  DenseLoader dense_;
  const CapturedLog& log_;
  int total_;
  int done_;
};

BOOST_AUTO_TEST_CASE(ALoadCountsItsMatrices) {
  const std::unique_ptr<Device> device = DeviceSpec().Open({});
  const nn::Blueprint blueprint = ReadModelBlueprint(TINY_MODEL, "", {});
  const ModelShape& shape = blueprint.summary;
  const int tables = shape.tied_embedding ? 1 : 2;
  auto loader =
      std::make_unique<WatchedLoader>(*device, *this, tables, 7 * shape.Layers() + tables);
  const nn::NetworkWeights weights(blueprint, *device,
                                   {*OpenWeights(TINY_MODEL), std::move(loader), "Quantizing m"},
                                   {4, 4}, nn::ExpertLists(*device, blueprint, 4));
  BOOST_TEST(Count("Quantizing m: ") >= 4 * shape.Layers());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
