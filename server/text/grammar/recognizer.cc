#include "server/text/grammar/recognizer.h"

#include <algorithm>
#include <tuple>

#include "outrider/error.h"
#include "server/text/grammar/checkpoint.h"

namespace outrider::grammar {
namespace {

// They bound a matcher's memory, and the work for a byte where it cannot be given up.
constexpr size_t kMaxPlaceItems = 8192;
constexpr size_t kMaxPlaceSteps = 16 * kMaxPlaceItems;
constexpr char kTooAmbiguous[] =
    "the answer can be read in too many ways at once: make the branches of an anyOf, or the "
    "alternatives of a rule, differ sooner";

// Sorting thousands of items takes long enough to need checkpoints.
template <typename Items, typename Key = std::identity>
void SortItems(Items& items, const Key& key = {}) {
  if (std::ranges::is_sorted(items, {}, key)) return;
  const bool many = items.size() > 1024;
  std::ranges::sort(items, [&](const auto& one, const auto& other) {
    if (many) Checkpoint(1);
    return key(one) < key(other);
  });
}

template <typename Items>
void MakeSet(Items& items) {
  SortItems(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace

size_t Recognizer::Item::Hash() const {
  const auto join = [](int high, int low) {
    return static_cast<uint64_t>(high) << 32 | static_cast<uint32_t>(low);
  };
  size_t hash = 0;
  boost::hash_combine(hash, join(state, count));
  boost::hash_combine(hash, join(left, callers));
  return hash;
}

int Recognizer::ItemSets::Add(std::span<const Item> items) {
  for (size_t hash = boost::hash_range(items.begin(), items.end());; ++hash) {
    const auto [entry, is_new] = by_hash_.try_emplace(hash, Size());
    if (is_new) {
      items_.insert(items_.end(), items.begin(), items.end());
      bounds_.push_back(items_.size());
    }
    if (is_new || std::ranges::equal(items, (*this)[entry->second])) return entry->second;
  }
}

size_t Recognizer::ItemSets::Bytes() const {
  return items_.size() * sizeof(Item) + bounds_.size() * 4 * sizeof(size_t);
}

Recognizer::Recognizer(const Network& network)
    : network_(network),
      classes_(network.ByteClasses()),
      width_(classes_.back() + 1),
      moves_(width_, kNowhere) {}

Recognizer::Place Recognizer::Start() {
  steps_ = 0;
  const Item end = {Network::kEnd, 0, kUnlimited, 0};
  seeds_ = {{Network::kStart, 0, kUnlimited, callers_.Add({&end, 1})}};
  return PlaceOfSeeds();
}

Recognizer::Place Recognizer::Within(Place place, int bytes) {
  const auto is_far = [&](const Item& item) {
    return item.left != kUnlimited && item.left - bytes >= network_.MostNeeded();
  };
  const std::span<const Item> items = Items(place);
  if (std::ranges::none_of(items, is_far)) return place;
  reached_.assign(items.begin(), items.end());
  for (Item& item : reached_) {
    if (is_far(item)) item.left = kUnlimited;
  }
  return AddPlace(reached_);
}

bool Recognizer::CanEnd(Place place) const {
  return place != kNowhere && Items(place).front().state == Network::kEnd;
}

std::optional<uint8_t> Recognizer::OnlyByte(Place place) const {
  if (CanEnd(place)) return std::nullopt;
  std::optional<uint8_t> only;
  for (const Item& item : Items(place)) {
    for (const Network::Edge& edge : network_.Edges(item.state)) {
      if (network_.LeftAfter(edge, item.left) < 0) continue;
      if (edge.first != edge.last || edge.first != only.value_or(edge.first)) return std::nullopt;
      only = edge.first;
    }
  }
  return only;
}

int Recognizer::PlainLength(Place place) const {
  int length = 0;
  for (const Item& item : Items(place)) {
    length = std::max(length, network_.PlainLength(item.state, item.left));
  }
  return length;
}

bool Recognizer::PlainTextEndsBy(Place place, int length) {
  std::vector<Place> next;
  for (; length >= 0; --length) {
    next.clear();
    for (const PlainForm& form : kPlainForms) ReadAny(place, form.Bytes(), next);
    if (next.size() != 1) return next.empty();
    place = next.front();
  }
  return false;
}

// Adds the places that byte strings of this form lead to, and stops once there are several.
void Recognizer::ReadAny(Place place, std::span<const ByteRange> form,
                         std::vector<Place>& results) {
  if (form.empty()) {
    if (results.empty() || results.back() != place) results.push_back(place);
    return;
  }
  Place previous = kNowhere;
  for (int byte = form.front().first; byte <= form.front().last && results.size() < 2; ++byte) {
    const Place next = Next(place, byte);
    if (next != kNowhere && next != previous) ReadAny(previous = next, form.subspan(1), results);
  }
}

size_t Recognizer::Bytes() const {
  return callers_.Bytes() + places_.Bytes() + moves_.size() * sizeof(Place);
}

void Recognizer::KeepOnly(std::span<Place* const> places) {
  std::vector<bool> used(callers_.Size());
  const auto mark = [&](std::span<const Item> items) {
    Checkpoint(items.size());
    for (const Item& item : items) used[item.callers] = true;
  };
  for (const Place* place : places) mark(Items(*place));
  for (int set = callers_.Size() - 1; set > 0; --set) {
    if (used[set]) mark(callers_[set]);
  }
  // The new numbers keep their order, so sets stay sorted.
  std::vector<int> names(callers_.Size());
  const auto copy = [&](std::span<const Item> items, ItemSets& sets) {
    Checkpoint(4 + items.size());
    gathered_.assign(items.begin(), items.end());
    for (Item& item : gathered_) item.callers = names[item.callers];
    return sets.Add(gathered_);
  };
  ItemSets kept_callers;
  for (int set = 1; set < callers_.Size(); ++set) {
    if (used[set]) names[set] = copy(callers_[set], kept_callers);
  }
  ItemSets kept_places;
  std::vector<Place> renumbered;
  for (const Place* place : places) renumbered.push_back(copy(Items(*place), kept_places) * width_);

  for (size_t i = 0; i < places.size(); ++i) *places[i] = renumbered[i];
  callers_ = std::move(kept_callers);
  places_ = std::move(kept_places);
  moves_ = std::vector<Place>(width_, kNowhere);
  moves_.resize(static_cast<size_t>(places_.Size()) * width_, kUnknown);
}

// Learns the move for the bytes around this one that take the same edges, too.
Recognizer::Place Recognizer::Learn(Place place, uint8_t byte) {
  steps_ = 0;
  seeds_.clear();
  int first = 0;
  int last = 255;
  for (const Item& item : Items(place)) {
    const std::span<const Network::Edge> edges = network_.Edges(item.state);
    Checkpoint(1 + edges.size() / 8);
    for (const Network::Edge& edge : edges) {
      if (edge.first > byte) {
        last = std::min(last, edge.first - 1);
        break;
      }
      if (edge.last < byte) {
        first = std::max(first, edge.last + 1);
        continue;
      }
      first = std::max<int>(first, edge.first);
      last = std::min<int>(last, edge.last);
      const int left = network_.LeftAfter(edge, item.left);
      if (left >= 0) seeds_.push_back({edge.target, 0, left, item.callers});
    }
  }
  if (seeds_.size() > 1) JoinSeeds();
  const Place next = seeds_.empty() ? kNowhere : PlaceOfSeeds();
  std::fill_n(moves_.begin() + place + classes_[first], classes_[last] - classes_[first] + 1, next);
  return next;
}

void Recognizer::Spend(size_t steps) {
  Checkpoint(steps);
  steps_ += steps;
  if (steps_ > kMaxPlaceSteps) throw Error(kTooAmbiguous);
}

// Readings that have met in one state go on as one.
void Recognizer::JoinSeeds() {
  SortItems(seeds_,
            [](const Item& item) { return std::tuple(item.state, item.callers, -item.left); });
  const auto has_no_more_left = [](const Item& one, const Item& other) {
    return one.state == other.state && one.callers == other.callers;
  };
  seeds_.erase(std::unique(seeds_.begin(), seeds_.end(), has_no_more_left), seeds_.end());
  SortItems(seeds_);
  auto kept = seeds_.begin();
  for (auto begin = seeds_.begin(), end = begin; begin != seeds_.end(); begin = end) {
    while (end != seeds_.end() && end->state == begin->state && end->left == begin->left) ++end;
    if (end - begin > 1) {
      gathered_.clear();
      for (const Item& seed : std::span(begin, end)) {
        const std::span<const Item> callers = callers_[seed.callers];
        Spend(callers.size());
        gathered_.insert(gathered_.end(), callers.begin(), callers.end());
      }
      MakeSet(gathered_);
      begin->callers = callers_.Add(gathered_);
    }
    *kept++ = *begin;
  }
  seeds_.erase(kept, seeds_.end());
}

Recognizer::Place Recognizer::PlaceOfSeeds() {
  pending_.clear();
  reached_.clear();
  calls_.clear();
  returns_.clear();
  // Clearing takes as long as the largest that they ever were.
  if (!expanded_.empty()) expanded_.clear();
  if (!call_of_rule_.empty()) call_of_rule_.clear();
  for (const Item& seed : seeds_) Reach(seed);
  while (!pending_.empty()) {
    const Item item = pending_.back();
    pending_.pop_back();
    Expand(item);
  }
  for (Item& item : reached_) item.callers = Close(item.callers);
  return AddPlace(reached_);
}

void Recognizer::Reach(Item item) {
  Spend(1);
  if (item.state == Network::kReturn) {
    item.left = kUnlimited;
  } else if (network_.Calls(item.state).empty()) {
    return reached_.push_back(item);
  }
  if (expanded_.insert(item).second) pending_.push_back(item);
}

void Recognizer::Expand(const Item& item) {
  if (item.state == Network::kReturn && item.callers >= 0) {
    for (const Item& caller : callers_[item.callers]) Reach(caller);
  } else if (item.state == Network::kReturn) {
    OpenCall& call = calls_[~item.callers];
    call.done = true;
    for (int i = call.last_return; i >= 0; i = returns_[i].previous) Reach(returns_[i].item);
  }
  if (!network_.Edges(item.state).empty()) reached_.push_back(item);
  for (const Network::Call& call : network_.Calls(item.state)) {
    const Item next = {call.next, 0, item.left, item.callers};
    const int left = std::min(item.left, call.most_characters);
    if (call.rule == Network::kNoRule) {
      Reach(next);
    } else if (call.least == 1 && call.most == 1) {
      Enter(call.rule, left, next);
    } else {
      if (item.count >= call.least) Reach(next);
      if (item.count == call.most) continue;
      Item again = item;
      if (call.most != kUnlimited || item.count < call.least) ++again.count;
      Enter(call.rule, left, again);
    }
  }
}

void Recognizer::Enter(int rule, int left, const Item& back) {
  Spend(1);
  const auto [entry, is_new] = call_of_rule_.try_emplace({rule, left}, calls_.size());
  if (is_new) {
    calls_.emplace_back();
    Reach({rule, 0, left, ~entry->second});
  }
  OpenCall& call = calls_[entry->second];
  returns_.push_back({back, call.last_return});
  call.last_return = static_cast<int>(returns_.size()) - 1;
  if (call.done) Reach(back);
}

// Gives an open call's set of callers its number, after those of the calls that made it. Rules may
// begin with each other too deeply for that to recurse.
int Recognizer::Close(int callers) {
  if (callers >= 0) return callers;
  for (closing_.assign(1, ~callers); !closing_.empty();) {
    OpenCall& call = calls_[closing_.back()];
    if (std::exchange(call.being_closed, true)) {
      if (call.callers < 0) call.callers = GatherCallers(call);
      closing_.pop_back();
      continue;
    }
    for (int i = call.last_return; i >= 0; i = returns_[i].previous) {
      const int outer = returns_[i].item.callers;
      if (outer >= 0 || calls_[~outer].callers >= 0) continue;
      if (calls_[~outer].being_closed) throw Error("a rule begins with itself");
      closing_.push_back(~outer);
    }
  }
  return calls_[~callers].callers;
}

int Recognizer::GatherCallers(const OpenCall& call) {
  for (int i = call.last_return; i >= 0; i = returns_[i].previous) {
    int& outer = returns_[i].item.callers;
    if (outer < 0) outer = calls_[~outer].callers;
  }
  // A caller that would only return is passed over, so that a long list does not nest.
  const Return& last = returns_[call.last_return];
  if (last.previous < 0 && last.item.state == Network::kReturn) return last.item.callers;
  gathered_.clear();
  for (int i = call.last_return; i >= 0; i = returns_[i].previous) {
    const Item& back = returns_[i].item;
    const std::span<const Item> items =
        back.state == Network::kReturn ? callers_[back.callers] : std::span(&back, 1);
    Spend(items.size());
    gathered_.insert(gathered_.end(), items.begin(), items.end());
  }
  MakeSet(gathered_);
  return callers_.Add(gathered_);
}

Recognizer::Place Recognizer::AddPlace(std::vector<Item>& items) {
  Checkpoint(4 + items.size());
  MakeSet(items);
  if (items.size() > kMaxPlaceItems) throw Error(kTooAmbiguous);
  const Place place = places_.Add(items) * width_;
  moves_.resize(static_cast<size_t>(places_.Size()) * width_, kUnknown);
  return place;
}

}  // namespace outrider::grammar
