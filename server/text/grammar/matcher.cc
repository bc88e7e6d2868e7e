#include "server/text/grammar/matcher.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "server/text/grammar/checkpoint.h"
#include "server/text/grammar/recognizer.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider::grammar {
namespace {

// What a matcher may remember between masks, beyond what it needs, and while it makes one.
constexpr size_t kSpareBytes = 512 << 10;
constexpr size_t kSpareBytesInMask = 4 << 20;
constexpr size_t kKeptMasks = 4;
// When it forgets, it keeps the places after the last few tokens, and as many spaced out before
// them. Undo finds any other by reading on from one of those.
constexpr size_t kKeptPlaces = 12;
// A grammar may force text without end.
constexpr size_t kMostForcedBytes = 64;

// The tokens of `text` in the middle of an answer, or none if they cannot be told.
std::vector<TokenId> Spell(const Tokenizer& tokenizer, const std::string& text) {
  // Some tokenizers put a space before a text, which a first line takes in its place.
  for (const char* lead : {"", "\n"}) {
    std::vector<TokenId> tokens = tokenizer.Encode(lead + text, /*add_special_tokens=*/false);
    auto first = tokens.end();
    std::string spelled;
    while (first != tokens.begin() && spelled.size() < text.size()) {
      spelled.insert(0, tokenizer.TokenBytes(*--first));
    }
    if (spelled == text) return {first, tokens.end()};
  }
  return {};
}

void Allow(std::span<const TokenId> tokens, std::span<uint32_t> mask) {
  for (const uint32_t token : tokens) mask[token / 32] |= 1U << token % 32;
}

struct CompiledConstraint final : Constraint, std::enable_shared_from_this<CompiledConstraint> {
  CompiledConstraint(Network rules, std::shared_ptr<const TokenTries> tries)
      : network(std::move(rules)), tokens(std::move(tries)) {}

  std::unique_ptr<ConstraintMatcher> Start() const override;

  const Network network;
  const std::shared_ptr<const TokenTries> tokens;
};

class Matcher final : public ConstraintMatcher {
 public:
  explicit Matcher(std::shared_ptr<const CompiledConstraint> constraint)
      : constraint_(std::move(constraint)),
        tokens_(*constraint_->tokens),
        recognizer_(constraint_->network) {}

  bool Accept(TokenId token) override {
    bool accepted = false;
    Try([&] {
      // It asks only what a mask here has found out, and leaves the move to work that can give up.
      const Place here = recognizer_.Within(Here(), tokens_.MostBytes());
      accepted = tokens_.For(recognizer_.PlainLength(here)).IsPlain(token) ||
                 After(here, token) != Recognizer::kNowhere ||
                 (recognizer_.CanEnd(here) && std::ranges::count(tokens_.EndTokens(), token) > 0);
      if (accepted) answer_.push_back(token);
    });
    return accepted;
  }

  void Undo() override {
    Try([&] {
      if (answer_.empty()) throw std::logic_error("there is no token to take back");
      answer_.pop_back();
      if (!known_.empty() && known_.back().tokens > answer_.size()) known_.pop_back();
    });
  }

  bool FillMask(std::span<uint32_t> mask, const GiveUp& give_up) override {
    const CheckpointScope scope(give_up);
    const bool finished = Try([&] { Fill(mask); });
    if (!fault_.empty()) std::ranges::fill(mask, 0);
    return finished;
  }

  std::vector<TokenId> Forced(const GiveUp& give_up) override {
    const CheckpointScope scope(give_up);
    std::string text;
    Try([&] {
      for (Place place = Here(); text.size() < kMostForcedBytes;) {
        const std::optional<uint8_t> byte = recognizer_.OnlyByte(place);
        if (!byte) break;
        text += static_cast<char>(*byte);
        place = recognizer_.Next(place, *byte);
      }
    });
    text.resize(utf8::ValidLength(text));
    // A space belongs to the token after it, which is not known yet.
    if (text.ends_with(' ')) text.pop_back();
    try {
      return text.empty() ? std::vector<TokenId>() : Spell(tokens_.GetTokenizer(), text);
    } catch (const std::exception& error) {
      spdlog::debug("Forced text is not drafted: {}", error.what());
      return {};
    }
  }

  std::string Fault() const override { return fault_; }

 private:
  using Place = Recognizer::Place;

  struct KnownPlace {
    // How many of the answer's lead to it.
    size_t tokens;
    Place place;
  };
  struct KeptMask {
    Place place;
    std::vector<uint32_t> words;
  };

  // Returns false if it gave up.
  template <typename Call>
  bool Try(const Call& call) {
    try {
      if (fault_.empty()) call();
    } catch (const GaveUp&) {
      return false;
    } catch (const std::exception& error) {
      fault_ = std::string("its grammar has failed: ") + error.what();
    }
    return true;
  }

  Place After(Place place, TokenId token) {
    const std::string_view text = tokens_.Text(token);
    for (const char byte : text) place = recognizer_.Next(place, byte);
    return text.empty() ? Recognizer::kNowhere : place;
  }

  Place Here() {
    if (known_.empty()) known_.push_back({0, recognizer_.Start()});
    while (true) {
      Forget(kSpareBytes, {});
      const auto [count, place] = known_.back();
      if (count == answer_.size()) return place;
      Checkpoint(1);
      known_.push_back({count + 1, After(place, answer_[count])});
    }
  }

  // Renumbers the places of `path`.
  void Forget(size_t spare_bytes, std::span<Place> path) {
    if (recognizer_.Bytes() <= 2 * needed_bytes_ + spare_bytes) return;
    std::erase_if(known_, [latest = known_.back().tokens](const KnownPlace& known) {
      const size_t age = latest - known.tokens;
      return age >= (known.tokens % kKeptPlaces == 0 ? kKeptPlaces * kKeptPlaces : kKeptPlaces);
    });
    std::vector<Place*> places;
    places.reserve(known_.size() + masks_.size() + path.size());
    for (KnownPlace& known : known_) places.push_back(&known.place);
    for (KeptMask& mask : masks_) places.push_back(&mask.place);
    for (Place& place : path) places.push_back(&place);
    recognizer_.KeepOnly(places);
    needed_bytes_ = recognizer_.Bytes();
  }

  void Fill(std::span<uint32_t> mask) {
    const Place here = recognizer_.Within(Here(), tokens_.MostBytes());
    if (const auto kept = std::ranges::find(masks_, here, &KeptMask::place); kept != masks_.end()) {
      std::ranges::copy(kept->words, mask.begin());
      std::rotate(kept, kept + 1, masks_.end());
      return;
    }
    const int length = recognizer_.PlainLength(here);
    // Near the end of a most length, a plain token's own length settles it.
    const bool settled = length > 0 && length < TokenTries::kShortLength &&
                         recognizer_.PlainTextEndsBy(here, length);
    const TokenTrie& trie = tokens_.For(settled ? kUnlimited : length);
    if (mask.size() != trie.plain_mask.size()) throw std::logic_error("a mask has the wrong size");
    std::ranges::copy(settled ? tokens_.ShortPlainMask(length) : trie.plain_mask, mask.begin());
    if (recognizer_.CanEnd(here)) Allow(tokens_.EndTokens(), mask);
    path_.resize(tokens_.MostBytes() + 1);
    path_[0] = here;
    size_t tried = 0;
    for (int byte = 0; byte < 256; ++byte) {
      if (trie.roots[byte] < 0 || recognizer_.KnownNext(path_[0], byte) == Recognizer::kNowhere) {
        continue;
      }
      tried += AllowBelow(trie, trie.roots[byte], mask);
    }
    // Any other is as quick to make again as to copy.
    if (tried > mask.size() / 4) {
      if (masks_.size() == kKeptMasks) masks_.erase(masks_.begin());
      masks_.push_back({path_[0], {mask.begin(), mask.end()}});
    }
    Forget(kSpareBytes, {});
  }

  // Returns how many nodes it tried.
  size_t AllowBelow(const TokenTrie& trie, uint32_t index, std::span<uint32_t> mask) {
    constexpr size_t kNodesPerCheckpoint = 1024;
    const TokenTrie::Node* const nodes = trie.nodes.data();
    const TokenId* const tokens = trie.tokens.data();
    Place* const path = path_.data();
    const uint32_t end = nodes[index].end;
    // All tokens between two nodes that fail are allowed.
    uint32_t allowed = nodes[index].tokens;
    size_t tried = 0;
    while (index < end) {
      if (++tried % kNodesPerCheckpoint == 0) Checkpoint(kNodesPerCheckpoint);
      const TokenTrie::Node node = nodes[index];
      Place next = recognizer_.KnownNext(path[node.depth], node.byte);
      if (next == Recognizer::kUnknown) [[unlikely]] {
        Forget(kSpareBytesInMask, {path, node.depth + size_t{1}});
        next = recognizer_.Next(path[node.depth], node.byte);
      }
      if (next != Recognizer::kNowhere) {
        path[node.depth + 1] = next;
        ++index;
      } else {
        Allow({tokens + allowed, tokens + node.tokens}, mask);
        index = node.end;
        allowed = nodes[index].tokens;
      }
    }
    Allow({tokens + allowed, tokens + nodes[end].tokens}, mask);
    Checkpoint(tried % kNodesPerCheckpoint);
    return tried;
  }

  const std::shared_ptr<const CompiledConstraint> constraint_;
  const TokenTries& tokens_;
  Recognizer recognizer_;
  // What the recognizer had when it last forgot.
  size_t needed_bytes_ = 0;
  std::vector<TokenId> answer_;
  // In order.
  std::vector<KnownPlace> known_;
  // The latest used comes last.
  std::vector<KeptMask> masks_;
  // The place after each byte of the token that is being tried.
  std::vector<Place> path_;
  std::string fault_;
};

std::unique_ptr<ConstraintMatcher> CompiledConstraint::Start() const {
  return std::make_unique<Matcher>(shared_from_this());
}

}  // namespace

std::shared_ptr<const Constraint> MakeConstraint(Network network,
                                                 std::shared_ptr<const TokenTries> tokens) {
  return std::make_shared<CompiledConstraint>(std::move(network), std::move(tokens));
}

}  // namespace outrider::grammar
