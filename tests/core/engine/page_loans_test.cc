// A proposer's KV in pages of the target's pool: the books, and then the engine with them.
#include "core/engine/page_loans.h"

#include <fmt/core.h>

#include <boost/test/unit_test.hpp>
#include <random>
#include <set>

#include "tests/support/engine_rig.h"

namespace outrider::test {
namespace {

// Requests whose texts branch from a few stems, in a pool whose contents it tracks.
class LoanBooks {
 public:
  static constexpr int kPages = 31;
  static constexpr int kSlots = 4;
  static constexpr LoanLayout kLayout = {2, 2, kPages};

  void Act(std::mt19937& random) {
    const int slot = static_cast<int>(random() % kSlots);
    if (texts_[slot].empty()) return Start(slot, random);
    if (random() % 3 == 0) return End(slot);
    const std::span<const PageId> pages = allocator_.Pages(slot);
    loans_.Cover(slot, pages.first(random() % (pages.size() + 1)));
    WriteState(slot);
  }

  void End(int slot) {
    allocator_.Publish(slot, {}, texts_[slot], static_cast<int>(texts_[slot].size()));
    loans_.Release(slot);
    allocator_.Release(slot);
    texts_[slot].clear();
  }

  int FreePages() const { return loans_.FreePages(); }

  int reused = 0;
  int refused = 0;

 private:
  void Start(int slot, std::mt19937& random) {
    std::vector<TokenId> text;
    for (size_t page = 2 + random() % 12; page > 0; --page)
      text.insert(text.end(), kPageTokens, random() % 6 == 0 ? 1 : 0);
    const int cached = allocator_.FindPrefix({}, text).tokens;
    allocator_.ReusePrefix(slot, {}, text, cached);
    const int pages = PagesFor(static_cast<int>(text.size()));
    const int missing = pages - cached / kPageTokens;
    const bool fits = missing <= FreePages();
    BOOST_REQUIRE(loans_.MakeRoom(missing) == fits);
    if (!fits) {
      ++refused;
      return allocator_.Release(slot);
    }
    allocator_.Reserve(slot, pages * kPageTokens);
    const std::span<const PageId> fresh = allocator_.Pages(slot).last(missing);
    filled_.Clear(fresh);
    loans_.Reassign(fresh);
    for (const PageId page : fresh) BOOST_REQUIRE(!states_.contains(page));
    written_by_target_.insert(fresh.begin(), fresh.end());
    texts_[slot] = std::move(text);
    loans_.Reuse(slot, allocator_.Pages(slot));
    WriteState(slot);
  }

  // What counts as filled must hold the state of the text up to there.
  void WriteState(int slot) {
    const std::span<const PageId> own = loans_.Pages(slot);
    int covered = 0;
    filled_.Skip(allocator_.Pages(slot).first(own.size()), covered, INT32_MAX);
    for (int index = 0; index < std::ssize(own); ++index) {
      const PageId loan = own[index] / kLayout.across % kPages;
      BOOST_REQUIRE(!written_by_target_.contains(loan));
      const std::vector text(texts_[slot].begin(),
                             texts_[slot].begin() + ptrdiff_t{index + 1} * kPageTokens);
      std::vector<TokenId>& state = states_[loan][own[index]];
      if (index * kPageTokens < covered) BOOST_REQUIRE(state == text);
      state = text;
    }
    reused += covered;
    filled_.Extend(allocator_.Pages(slot), covered,
                   static_cast<int>(own.size()) * kPageTokens - covered);
  }

  PagedAllocator allocator_{{{{.requests = kSlots}}, kPages}, true};
  FilledPages filled_{kPages};
  // By the target's page, and then by the proposer's.
  std::map<PageId, std::map<PageId, std::vector<TokenId>>> states_;
  std::set<PageId> written_by_target_;
  PageLoans loans_{allocator_, filled_, kLayout, kPages, kSlots, [this](PageId page) {
                     states_.erase(page);
                     written_by_target_.erase(page);
                   }};
  std::array<std::vector<TokenId>, kSlots> texts_;
};

// By request and length, the tokens that were drafted and their confidences.
using DraftLog = std::map<std::pair<RequestId, size_t>, std::vector<std::pair<TokenId, float>>>;

class LoggingVerifier final : public Verifier {
 public:
  LoggingVerifier(std::unique_ptr<Verifier> inner, DraftLog& log)
      : inner_(std::move(inner)), log_(log) {}

  VerifierTraits Traits() const override { return inner_->Traits(); }
  void Verify(const VerifyBatch& batch, Verdict* out) override {
    for (const VerifyItem& item : batch.items) {
      for (int node = 1; node < item.draft->size && !item.request->trial; ++node) {
        log_[{item.request->id, item.tokens.size()}].emplace_back(item.draft->token[node],
                                                                  item.draft->confidence[node]);
      }
    }
    inner_->Verify(batch, out);
  }

 private:
  std::unique_ptr<Verifier> inner_;
  DraftLog& log_;
};

constexpr TinyShape kLender = {.layers = 4, .context = 512, .head_dim = 128};

// An engine whose proposer has four of its pages in one of the target's, in a pool of so many.
class Borrowing {
 public:
  Borrowing(bool is_block_drafter, int pages, const std::string& fields = "") {
    if (is_block_drafter) {
      WithBlockDrafter(rig, R"("architectures": ["DFlashDraftModel"], "block_size": 8,
          "dflash_config": {"mask_token_id": 7, "target_layer_ids": [0, 2]})");
    } else {
      rig.WithDraftModel({});
    }
    rig.With(fmt::format("engine {{ kv_cache_bytes: {} }}", pages * PageBytes())).With(fields);
    rig.WithAdaptive("calibration_seconds: 0.02 probe_share: 0");
    rig.WithVerifier([this](std::unique_ptr<Verifier> inner, Device& /*device*/) {
      return std::make_unique<LoggingVerifier>(std::move(inner), drafts);
    });
  }

  static size_t PageBytes() {
    static const size_t bytes =
        EngineRig(kLender).Facts().memory.front().bytes_per_token * kPageTokens;
    return bytes;
  }

  DraftLog drafts;
  EngineRig rig{kLender};
};

// Their prompts share beginnings of several lengths.
std::vector<Request> BranchingRequests() {
  std::vector<Request> requests;
  const std::vector<TokenId> stem = GreedyRequest(99, 150, 1).prompt;
  for (int id = 0; id < 12; ++id) {
    Request& request = requests.emplace_back(GreedyRequest(id, 30, 24));
    request.prompt.insert(request.prompt.begin(), stem.begin(), stem.begin() + id * 37 % 150);
    request.fixed_drafts = true;
  }
  return requests;
}

BOOST_AUTO_TEST_SUITE(page_loans)

BOOST_AUTO_TEST_CASE(NoStateIsLostUnnoticedOrLiesInAPageOfTheTargets) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    std::mt19937 random(seed);
    LoanBooks books;
    for (int action = 0; action < 600; ++action) books.Act(random);
    for (int slot = 0; slot < LoanBooks::kSlots; ++slot) books.End(slot);
    BOOST_TEST(books.FreePages() == LoanBooks::kPages - 1);
    BOOST_TEST(books.reused > 0);
    BOOST_TEST(books.refused > 0);
  }
}

BOOST_AUTO_TEST_CASE(OnlyPagesThatFitWellAreBorrowed) {
  const auto parts = [](int layers, size_t layer_bytes) {
    const auto layout =
        LoanLayout::Of({.bytes_per_token = size_t{32} * 4096, .kv_layers = 32},
                       {.bytes_per_token = layers * layer_bytes, .kv_layers = layers});
    return layout ? layout->Parts() : 0;
  };
  BOOST_TEST(parts(16, 2048) == 4);
  BOOST_TEST(parts(5, 4096) == 6);
  BOOST_TEST(parts(17, 4096) == 0);
  BOOST_TEST(parts(33, 512) == 0);
  BOOST_TEST(parts(1, 8192) == 0);
  BOOST_TEST(parts(16, 768) == 0);
}

// The pool is small, so each page passes between the two many times.
BOOST_AUTO_TEST_CASE(DraftsAreThoseOfAProposerWithItsOwnPool) {
  const std::vector<Request> requests = BranchingRequests();
  for (const bool is_block_drafter : {false, true}) {
    // Where the target has FP8, each would read the other's KV as NaN.
    for (const std::string kv : {"", "model { kv_cache_dtype: FP8 }"}) {
      BOOST_TEST_INFO_SCOPE(is_block_drafter << kv);
      const std::string target = kv + R"( engine { max_model_len: 256 })";
      Borrowing own(is_block_drafter, 24, target + " engine { kv_pages: 400 }");
      Borrowing borrowing(is_block_drafter, kv.empty() ? 24 : 12, target);
      BOOST_TEST(own.rig.Facts().proposers.back().pages_in_a_loan == 0);
      BOOST_TEST(borrowing.rig.Facts().proposers.back().pages_in_a_loan > 1);
      CheckPlannedMemory(borrowing.rig);
      CheckSameTokens(borrowing.rig.RunOneByOne(requests), own.rig.RunOneByOne(requests));
      BOOST_TEST(own.drafts.size() > 100U);
      BOOST_TEST((borrowing.drafts == own.drafts));
    }
  }
}

BOOST_AUTO_TEST_CASE(AnswersAreTheSameWhenRequestsOutgrowThePool) {
  std::vector<Request> requests = BranchingRequests();
  for (Request& request : requests) request.max_tokens = 120;
  const Answers expected = EngineRig(kLender).Run(requests);
  for (const bool is_block_drafter : {false, true}) {
    Borrowing borrowing(is_block_drafter, 40);
    CheckSameTokens(borrowing.rig.Run(requests, 3), expected);
    BOOST_TEST(borrowing.rig.Start().Stats().preemptions > 0);
    BOOST_TEST(borrowing.drafts.size() > 100U);
  }
}

BOOST_AUTO_TEST_CASE(AnswersAreTheSameWhenACrowdFillsThePool) {
  std::vector<Request> requests;
  for (int id = 0; id < 120; ++id) {
    requests.push_back(GreedyRequest(id, 5 + id % 30, 20 + id % 17));
    requests.back().fixed_drafts = true;
  }
  const std::string crowd = "engine { max_num_seqs: 64 }";
  const Answers expected = EngineRig(kLender).With(crowd).Run(requests);
  for (const bool is_block_drafter : {false, true}) {
    Borrowing borrowing(is_block_drafter, 150, crowd);
    int most_running = 0;
    borrowing.rig.after_step = [&](Engine& engine, std::span<const Progress> /*progress*/) {
      most_running = std::max(most_running, engine.Stats().running);
    };
    CheckSameTokens(borrowing.rig.Run(requests), expected);
    BOOST_TEST(most_running > 32);
    BOOST_TEST(borrowing.drafts.size() > 100U);
  }
}

BOOST_AUTO_TEST_CASE(InACrowdAnIdleLoanEndsBeforeACachedPageIsEvicted) {
  for (const int running : {4, 32}) {
    constexpr int kPages = 1 + 4 + 1 + 32;
    PagedAllocator allocator({{{.requests = 33}}, kPages}, true);
    FilledPages filled(kPages);
    PageLoans loans(allocator, filled, {2, 2, kPages}, kPages, 33, [](PageId /*page*/) {});
    const std::vector<TokenId> chat(4 * kPageTokens + 1, 1);
    allocator.Reserve(0, 4 * kPageTokens);
    BOOST_REQUIRE(loans.Cover(0, allocator.Pages(0)));
    allocator.Publish(0, {}, chat, 4 * kPageTokens);
    loans.Release(0);
    allocator.Release(0);
    for (int slot = 1; slot <= running; ++slot) allocator.Reserve(slot, 32 / running * kPageTokens);

    BOOST_REQUIRE(loans.MakeRoom(1));
    allocator.Reserve(0, 1);
    BOOST_TEST((allocator.FindPrefix({}, chat).tokens == 4 * kPageTokens) == (running == 32));
  }
}

BOOST_AUTO_TEST_CASE(ARequestAloneTakesItsProposersPagesToFillThePool) {
  Request request = GreedyRequest(0, 100, 92);
  request.fixed_drafts = true;
  const Answer expected = EngineRig(kLender).RunOne(request);
  for (const bool is_block_drafter : {false, true}) {
    Borrowing borrowing(is_block_drafter, 12);
    BOOST_TEST(borrowing.rig.RunOne(request).tokens == expected.tokens);
    BOOST_TEST(!borrowing.drafts.empty());
  }
}

BOOST_AUTO_TEST_CASE(RequestsThatDoNotDraftHaveTheWholePoolForTheirCache) {
  Borrowing borrowing(false, 40);
  BOOST_TEST(borrowing.rig.Facts().pages == 40);
  std::vector<Request> requests;
  for (int id = 0; id < 4; ++id) {
    requests.push_back(GreedyRequest(id, 9 * kPageTokens + 1, 4));
    requests.back().max_draft_tokens = 0;
  }
  borrowing.rig.RunOneByOne(requests);
  for (const auto& [id, answer] : borrowing.rig.RunOneByOne(requests))
    BOOST_TEST(answer.cached_tokens == 9 * kPageTokens);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
