#include "tests/support/state_walk.h"

#include <array>
#include <numeric>
#include <random>
#include <vector>

#include "core/internal/model.h"
#include "tests/support/device_data.h"

namespace outrider::test {
namespace {

using WalkText = std::vector<TokenId>;

class StateWalk {
 public:
  StateWalk(Device& device, Model& model) : device_(device), model_(model) {}

  void RunPass() {
    batch_.Clear();
    texts_.clear();
    kept_.clear();
    const int first = Below(kSlots);
    for (int i = 0; i < kSlots; ++i) {
      if (i == 0 || Below(4) > 0) AddRequest((first + i) % kSlots);
    }
    const HostMatrix logits = Logits(batch_);
    Internal(model_).Accept(batch_.layout, kept_);
    // A text's logits include those of the row before, if that is its parent.
    HostMatrix plain;
    WalkText plain_text;
    for (int row = logits.rows - 1; row >= 0; --row) {
      const WalkText& text = texts_[row];
      if (std::ranges::mismatch(text, plain_text).in1 != text.end()) {
        plain_text = text;
        plain = AsOnePrompt(text);
      }
      CheckIdentical(fmt::format("row {}", row), logits.Rows(row, 1),
                     plain.Rows(static_cast<int>(text.size()) - 1, 1));
    }
  }

  int rewinds = 0;
  int tentative_copies = 0;

 private:
  static constexpr int kSlots = 3;

  struct Walker {
    WalkText text;
    int source = kNoSlot;
    // The length at which its spare state is, or 0.
    int copied = 0;
  };

  int Below(int end) { return static_cast<int>(random_() % end); }
  static int Length(const WalkText& text) { return static_cast<int>(text.size()); }

  static std::array<PageId, kWalkPages> Pages(int owner) {
    std::array<PageId, kWalkPages> pages = {};
    std::iota(pages.begin(), pages.end(), 1 + owner * kWalkPages);
    return pages;
  }

  HostMatrix Logits(ForwardBatch& batch) {
    batch.logit_rows.resize(batch.layout.Size());
    std::iota(batch.logit_rows.begin(), batch.logit_rows.end(), 0);
    return DownloadMatrix(device_, model_.Forward(batch).logits);
  }

  HostMatrix AsOnePrompt(const WalkText& text) {
    ForwardBatch batch = {.tokens = text};
    batch.layout.BeginGroup(Pages(kSlots));
    for (int position = 0; position < Length(text); ++position)
      batch.layout.Add(CausalRow(position));
    return Logits(batch);
  }

  void AddRow(const Row& row, WalkText before) {
    before.push_back(Below(model_.Shape().vocabulary));
    batch_.tokens.push_back(before.back());
    batch_.layout.Add(row);
    texts_.push_back(std::move(before));
  }

  void AddRequest(int slot) {
    Walker& walker = walkers_[slot];
    const int spare = kSlots + slot;
    if (Length(walker.text) > 125) {
      walker = {.source = slot};
    } else if (walker.copied > 0 && Below(3) == 0) {
      walker.text.resize(walker.copied);
      walker.source = spare;
      ++rewinds;
    }
    const int start = Length(walker.text);
    batch_.layout.BeginGroup(Pages(slot), slot);
    batch_.layout.groups.back().source_state = walker.source;
    const int certain = std::array{0, 0, 1, Below(5), Below(45)}[Below(5)];
    for (int i = 0; i < certain; ++i) {
      kept_.push_back(batch_.layout.Size());
      AddRow(CausalRow(start + i), walker.text);
      walker.text = texts_.back();
    }
    if (certain == 0 || Below(2) == 0) AddDraft(walker.text);

    const int end = Length(walker.text);
    if (walker.source != spare) {
      // It may lie past what stands.
      const int length = start + 1 + Below(end - start + 1);
      const auto group = static_cast<int>(batch_.layout.groups.size()) - 1;
      batch_.layout.state_copies.push_back({group, length, spare});
      if (length <= end) walker.copied = length;
      if (length <= end && length > start + certain) ++tentative_copies;
    }
    if (end > start) walker.source = slot;
  }

  // Extends `text` by the path that it keeps, which may be none.
  void AddDraft(WalkText& text) {
    const int root = Length(text);
    const int first_row = batch_.layout.Size();
    const bool is_chain = Below(3) == 0;
    const int nodes = 1 + Below(Below(2) == 0 ? 4 : 19);
    std::vector<uint64_t> masks;
    for (int node = 0; node < nodes; ++node) {
      const int parent = is_chain || node == 0 ? node - 1 : node - 1 - Below(std::min(node, 4));
      masks.push_back((node > 0 ? masks[parent] : 0) | uint64_t{1} << node);
      const int position = root + std::popcount(masks.back()) - 1;
      AddRow(is_chain ? CausalRow(position) : Row{position, root + node, root, masks.back()},
             node > 0 ? texts_[first_row + parent] : text);
    }
    batch_.layout.groups.back().tentative_rows = nodes;
    const int last = Below(nodes + 1) - 1;
    if (last < 0) return;
    for (int node = 0; node <= last; ++node) {
      if ((masks[last] >> node & 1) != 0) kept_.push_back(first_row + node);
    }
    text = texts_[first_row + last];
  }

  Device& device_;
  Model& model_;
  std::mt19937 random_{7};
  std::array<Walker, kSlots> walkers_;
  ForwardBatch batch_;
  // For each row, its text up to its own token.
  std::vector<WalkText> texts_;
  std::vector<int32_t> kept_;
};

}  // namespace

void CheckStateWalk(Device& device, Model& model, int passes) {
  StateWalk walk(device, model);
  for (int pass = 0; pass < passes; ++pass) {
    BOOST_TEST_INFO_SCOPE("pass " << pass);
    walk.RunPass();
  }
  BOOST_TEST(walk.rewinds > 0);
  BOOST_TEST(walk.tentative_copies > 0);
}

}  // namespace outrider::test
