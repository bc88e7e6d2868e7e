#include "server/text/grammar/compile_queue.h"

#include <fmt/core.h>

#include <atomic>
#include <boost/json/parse.hpp>
#include <boost/test/unit_test.hpp>
#include <future>
#include <semaphore>

#include "tests/support/errors.h"

namespace outrider {
namespace {

using namespace std::chrono_literals;

struct Delivery {
  std::shared_ptr<const Constraint> constraint;
  std::string error;
  bool busy = false;
};

// Its future is broken if the queue drops the Done.
std::future<Delivery> AskQueue(CompileQueue& queue, GrammarSpec spec,
                               std::stop_token abandoned = {}) {
  const auto promise = std::make_shared<std::promise<Delivery>>();
  queue.Submit(
      std::move(spec), std::move(abandoned), [promise](auto constraint, const auto& error) {
        // ThreadSanitizer cannot follow an exception to another thread.
        try {
          if (error) std::rethrow_exception(error);
          promise->set_value({std::move(constraint)});
        } catch (const Error& failure) {
          promise->set_value(
              {nullptr, failure.what(), dynamic_cast<const GrammarsBusy*>(&failure) != nullptr});
        }
      });
  return promise->get_future();
}

bool IsReady(const std::future<Delivery>& future) {
  return future.wait_for(0s) == std::future_status::ready;
}

// A regex that begins with "slow" works until it is released or told to give up, one with "big"
// takes a third of the cache, and "bad" is refused.
struct Fixture {
  static constexpr size_t kCacheBytes = 3 << 20;

  CompiledGrammar Compile(const GrammarSpec& spec, const GiveUp& give_up) {
    const std::string& regex = spec.regex.value();
    if (regex.starts_with("slow")) {
      begun.release();
      while (!released && !give_up()) continue;
      ended.release();
    }
    ++compilations;
    if (regex == "bad") throw GrammarError("regex", "bad");
    return {std::make_shared<Anything>(), regex.starts_with("big") ? kCacheBytes / 3 : 100};
  }

  std::future<Delivery> Submit(const std::string& regex, std::stop_token abandoned = {}) {
    return AskQueue(*queue, {.regex = regex}, std::move(abandoned));
  }

  // Returns once it is in the last lane.
  std::future<Delivery> SubmitSlow(std::stop_token abandoned = {}) {
    std::future<Delivery> future = Submit("slow", std::move(abandoned));
    for (int lane = 0; lane < 3; ++lane) begun.acquire();
    for (int lane = 0; lane < 2; ++lane) ended.acquire();
    return future;
  }

  void Restart(std::chrono::milliseconds most_time, size_t unfinished_bytes = 1 << 20) {
    queue.emplace(std::bind_front(&Fixture::Compile, this),
                  CompileLimits{.lanes = {{{1, 1ms, 0}, {1, 1ms, 0}, {1, most_time, 0}}},
                                .unfinished = 3,
                                .unfinished_bytes = unfinished_bytes,
                                .cache_bytes = kCacheBytes});
  }

  struct Anything final : Constraint {
    std::unique_ptr<ConstraintMatcher> Start() const override { return nullptr; }
  };

  Fixture() { Restart(1h); }

  std::atomic<int> compilations = 0;
  std::atomic<bool> released = false;
  std::counting_semaphore<> begun{0};
  std::counting_semaphore<> ended{0};
  std::optional<CompileQueue> queue;
};

BOOST_FIXTURE_TEST_SUITE(compile_queue, Fixture)

BOOST_AUTO_TEST_CASE(ASlowGrammarHoldsUpNoOtherAndIsShared) {
  auto first = SubmitSlow();
  auto second = Submit("slow");
  const Delivery quick = Submit("a").get();
  BOOST_TEST(quick.constraint != nullptr);
  BOOST_TEST(Submit("a").get().constraint == quick.constraint);
  released = true;
  BOOST_TEST(first.get().constraint == second.get().constraint);
}

BOOST_AUTO_TEST_CASE(AGrammarIsDroppedWithItsLastAsker) {
  std::stop_source one;
  std::stop_source other;
  auto first = SubmitSlow(one.get_token());
  auto second = Submit("slow", other.get_token());
  one.request_stop();
  BOOST_TEST(IsReady(first));
  BOOST_CHECK_THROW(first.get(), std::future_error);
  BOOST_TEST(!IsReady(second));
  BOOST_TEST(!ended.try_acquire());
  other.request_stop();
  BOOST_CHECK_THROW(second.get(), std::future_error);
  ended.acquire();
  BOOST_CHECK_THROW(Submit("a", one.get_token()).get(), std::future_error);
}

BOOST_AUTO_TEST_CASE(ClosingRefusesWhatIsUnfinishedAndWhatFollows) {
  auto slow = SubmitSlow();
  queue->Close();
  BOOST_TEST((IsReady(slow) && slow.get().busy));
  ended.acquire();
  BOOST_CHECK_THROW(Submit("a"), GrammarsBusy);
}

BOOST_AUTO_TEST_CASE(AbandonedGrammarsFreeTheirPlaces) {
  auto patient = SubmitSlow();
  for (int i = 0; i < 100; ++i) {
    std::stop_source leaving;
    Submit(fmt::format("slow {}", i), leaving.get_token());
    leaving.request_stop();
  }
  BOOST_TEST(!IsReady(patient));
}

BOOST_AUTO_TEST_CASE(AllAreDroppedAtTheEnd) {
  std::stop_source leaving;
  auto running = SubmitSlow(leaving.get_token());
  auto waiting = Submit("slow too");
  queue.reset();
  leaving.request_stop();
  BOOST_CHECK_THROW(running.get(), std::future_error);
  BOOST_CHECK_THROW(waiting.get(), std::future_error);
}

BOOST_AUTO_TEST_CASE(AFullQueueRefusesASlowGrammarAndNotTheNewcomer) {
  std::array slow = {Submit("slow 1"), Submit("slow 2"), Submit("slow 3")};
  BOOST_TEST(Submit("a longer one").get().constraint != nullptr);
  BOOST_REQUIRE(std::ranges::count_if(slow, IsReady) == 1);
  BOOST_TEST(std::ranges::find_if(slow, IsReady)->get().busy);
}

BOOST_AUTO_TEST_CASE(ANewcomerOutlastsThoseOfABurstThatCameBefore) {
  queue.emplace(std::bind_front(&Fixture::Compile, this),
                CompileLimits{.lanes = {{{1, 1h, 0}, {1, 1h, 0}, {1, 1h, 0}}}, .unfinished = 3});
  auto running = Submit("slow");
  begun.acquire();
  Submit("slow 1");
  auto newcomer = Submit("a longer one");
  Submit("slow 2");
  BOOST_TEST(running.get().busy);
  released = true;
  BOOST_TEST(newcomer.get().constraint != nullptr);
}

BOOST_AUTO_TEST_CASE(TheTextOfUnfinishedGrammarsIsBounded) {
  Restart(1h, 1000);
  auto slow = Submit("slow" + std::string(600, ' '));
  BOOST_TEST(Submit(std::string(600, 'a')).get().constraint != nullptr);
  BOOST_TEST(slow.get().busy);
}

BOOST_AUTO_TEST_CASE(TheLeastRecentlyUsedIsDropped) {
  for (const char* regex : {"big a", "big b", "big a", "big c", "big a"}) Submit(regex).get();
  BOOST_TEST(compilations == 3);
  Submit("big b").get();
  BOOST_TEST(compilations == 4);
}

BOOST_AUTO_TEST_CASE(HeldGrammarsCountOnceAndLeaveRoomForSmallOnes) {
  std::vector<Delivery> held;
  for (const char* regex : {"big a", "big a", "big b", "big a"})
    held.push_back(Submit(regex).get());
  for (const Delivery& delivery : held) BOOST_TEST(delivery.constraint != nullptr);
  BOOST_TEST(Submit("big c").get().busy);
  BOOST_TEST(Submit("a").get().constraint != nullptr);
  held.clear();
  BOOST_TEST(Submit("big c").get().constraint != nullptr);
}

BOOST_AUTO_TEST_CASE(TenantsShareNothing) {
  for (const char* tenant : {"a", "b", "a"})
    AskQueue(*queue, {.regex = "a", .tenant = tenant}).get();
  BOOST_TEST(compilations == 2);
}

BOOST_AUTO_TEST_CASE(ErrorsReachTheAsker) {
  BOOST_TEST(Submit("bad").get().error == "regex: bad");
  test::CheckError([&] { Submit(std::string(kMaxGrammarBytes, 'a')); }, {"at most 262144 bytes"});
  Restart(2ms);
  BOOST_TEST(Submit("slow").get().error.ends_with("more than 0.002 seconds to compile"));
}

BOOST_AUTO_TEST_CASE(ACompilationStopsAtAnyAskAndLeavesNoTrace) {
  GrammarCompiler compiler(Tokenizer::Bytes(), 257, {256});
  const GrammarSpec spec = {.json = boost::json::parse(R"({"properties": {
      "a": {"type": "string", "minLength": 200}, "b": {"pattern": "^(\\w+\\s?){1,20}$"}}})")};
  const size_t bytes = compiler.Compile(spec).bytes;
  int asks = 0;
  compiler.Compile(spec, [&] { return ++asks < 0; });
  BOOST_TEST(asks > 20);
  for (int patience = 0; patience < asks; patience += 1 + asks / 20) {
    int asked = 0;
    BOOST_CHECK_THROW(compiler.Compile(spec, [&] { return asked++ >= patience; }), GrammarError);
    BOOST_TEST(asked == patience + 1);
  }
  BOOST_TEST(compiler.Compile(spec).bytes == bytes);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
