#include "server/text/grammar/compile_queue.h"

#include <atomic>
#include <boost/test/unit_test.hpp>
#include <future>

#include "tests/support/errors.h"

namespace outrider {
namespace {

// "slow" waits for `release`, and "bad" is refused.
struct Fixture {
  CompiledGrammar Compile(const GrammarSpec& spec) {
    ++compilations;
    if (spec.regex == "slow") released.wait();
    if (spec.regex == "bad") throw GrammarError("regex", "bad");
    return {compiler.Compile(spec).constraint, 1000};
  }

  // Gives null for an error. It is not valid if the queue is full.
  std::future<const Constraint*> Submit(const std::string& regex) {
    const auto promise = std::make_shared<std::promise<const Constraint*>>();
    std::future<const Constraint*> future = promise->get_future();
    const bool taken = queue.Submit(
        {.regex = regex},
        [promise](const auto& constraint, const auto&) { promise->set_value(constraint.get()); });
    return taken ? std::move(future) : std::future<const Constraint*>();
  }

  GrammarCompiler compiler{Tokenizer::Bytes(), 257, {256}};
  std::atomic<int> compilations = 0;
  std::promise<void> release;
  std::shared_future<void> released = release.get_future().share();
  CompileQueue queue{std::bind_front(&Fixture::Compile, this),
                     {.threads = 2, .unfinished = 2, .cache_bytes = 2500}};
};

BOOST_FIXTURE_TEST_SUITE(compile_queue, Fixture)

BOOST_AUTO_TEST_CASE(ASlowGrammarHoldsUpNoOtherAndIsCompiledOnce) {
  auto first = Submit("slow");
  auto second = Submit("slow");
  const Constraint* quick = Submit("a").get();
  BOOST_TEST(quick != nullptr);
  BOOST_TEST(Submit("a").get() == quick);
  release.set_value();
  BOOST_TEST(first.get() == second.get());
  BOOST_TEST(compilations == 2);
}

BOOST_AUTO_TEST_CASE(TheLeastRecentlyUsedIsDropped) {
  for (const char* regex : {"a", "b", "a", "c", "a"}) Submit(regex).get();
  BOOST_TEST(compilations == 3);
  Submit("b").get();
  BOOST_TEST(compilations == 4);
}

BOOST_AUTO_TEST_CASE(AFullQueueStillServesWhatIsCached) {
  Submit("a").get();
  BOOST_TEST(Submit("slow").valid());
  BOOST_TEST(queue.Submit({.regex = "slow", .thinking = Thinking::kBegun},
                          [](const auto&, const auto&) {}));
  BOOST_TEST(!Submit("b").valid());
  BOOST_TEST(Submit("a").get() != nullptr);
  release.set_value();
}

BOOST_AUTO_TEST_CASE(ErrorsReachTheAsker) {
  BOOST_TEST(Submit("bad").get() == nullptr);
  test::CheckError([&] { Submit(std::string(kMaxGrammarBytes, 'a')); }, {"at most 262144 bytes"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
