#include "runtime/network/program.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>
#include <numeric>
#include <ranges>

#include "outrider/error.h"

namespace outrider::nn {
namespace {

// Some columns of a root: a value that is no part of another.
struct Extent {
  bool Overlaps(const Extent& other) const {
    return root == other.root && begin < other.end && other.begin < end;
  }

  int root;
  int begin;
  int end;
};

// From and to which operation a root's memory is in use.
struct Lifetime {
  static constexpr int kBeforeThePass = -1;
  static constexpr int kAfterThePass = INT_MAX;

  int first = kAfterThePass;
  int last = kBeforeThePass;
};

class Compiler {
 public:
  explicit Compiler(const Blueprint& net) : net_(net), places_(net.places) {}

  Program Compile() && {
    WorkInPlace();
    Program program;
    std::vector<int> rows(places_.size());
    for (int number = 0; number < std::ssize(net_.passes); ++number) {
      const Pass& pass = net_.passes[number];
      const auto touch = [&](Value value) {
        if (value.id == kNone) return;
        int& most = rows[ExtentOf(value.id).root];
        most = std::max(most, pass.max_rows);
      };
      std::ranges::for_each(pass.given, touch);
      std::ranges::for_each(pass.wanted, touch);
      for (const Operation& step : program.passes.emplace_back(FuseSums(Select(number)))) {
        std::ranges::for_each(std::array{step.in, step.out, step.addend}, touch);
      }
    }
    AssignBuffers(rows, program);
    return program;
  }

 private:
  Extent ExtentOf(int id) const {
    Extent extent = {id, 0, places_[id].width};
    for (; places_[extent.root].whole != kNone; extent.root = places_[extent.root].whole) {
      extent.begin += places_[extent.root].first_column;
      extent.end += places_[extent.root].first_column;
    }
    return extent;
  }

  // By root. They are over all operations, so they hold for those of any pass.
  std::vector<Lifetime> Lifetimes() const {
    std::vector<Lifetime> lifetimes(places_.size());
    const auto use = [&](Value value, int time) {
      if (value.id == kNone) return;
      Lifetime& lifetime = lifetimes[ExtentOf(value.id).root];
      lifetime = {std::min(lifetime.first, time), std::max(lifetime.last, time)};
    };
    for (int time = 0; time < std::ssize(net_.operations); ++time) {
      const Operation& step = net_.operations[time];
      for (const Value value : {step.in, step.out, step.addend}) use(value, time);
      if (step.RunsAhead()) use(step.out, Lifetime::kBeforeThePass);
      if (step.RunsBehind()) use(step.in, Lifetime::kAfterThePass);
    }
    for (const Pass& pass : net_.passes) {
      for (const Value value : pass.wanted) use(value, Lifetime::kAfterThePass);
      for (const Value value : pass.given) {
        use(value, Lifetime::kBeforeThePass);
        use(value, Lifetime::kAfterThePass);
      }
    }
    return lifetimes;
  }

  // A sum takes the place of its update, and never of the stream, which a tap may still want.
  void WorkInPlace() {
    const std::vector<Lifetime> lifetimes = Lifetimes();
    for (int time = 0; time < std::ssize(net_.operations); ++time) {
      const Operation& step = net_.operations[time];
      if (!step.Is<op::ScaleAdd>()) continue;
      Place& in = places_[step.in.id];
      if (in.whole == kNone && lifetimes[step.in.id].last == time) in.whole = step.out.id;
    }
  }

  // Walks back from what the pass wants.
  std::vector<Operation> Select(int number) const {
    const Pass& pass = net_.passes[number];
    std::vector<std::vector<Extent>> needed(places_.size());
    const auto need = [&](Value value) {
      if (value.id == kNone) return;
      const Extent extent = ExtentOf(value.id);
      needed[extent.root].push_back(extent);
    };
    const auto must_come = [&](int id) {
      const Extent extent = ExtentOf(id);
      const auto overlaps = [&](const Extent& other) { return extent.Overlaps(other); };
      const auto covers = [&](Value given) {
        const Extent other = ExtentOf(given.id);
        return other.root == extent.root && other.begin <= extent.begin && extent.end <= other.end;
      };
      return std::ranges::any_of(needed[extent.root], overlaps) &&
             std::ranges::none_of(pass.given, covers);
    };

    std::ranges::for_each(pass.wanted, need);
    std::vector<Operation> steps;
    for (Operation step : std::views::reverse(net_.operations)) {
      if (!(pass.stores_kv && step.StoresKv()) && !must_come(step.out.id)) continue;
      // The product for a block's keys and values comes just before their storing.
      if (pass.kv_source.id != kNone && !steps.empty() && steps.back().StoresKv()) {
        if (step.in.width != pass.kv_source.width) {
          throw Error(fmt::format("pass {} has a kv_source of {} columns, for attention over {}",
                                  number, pass.kv_source.width, step.in.width));
        }
        step.in = pass.kv_source;
      }
      if (std::ranges::any_of(pass.given, [&](Value given) {
            return ExtentOf(given.id).Overlaps(ExtentOf(step.out.id));
          })) {
        throw Error(fmt::format("pass {} is given only a part of a value that it needs", number));
      }
      need(step.in);
      need(step.addend);
      steps.push_back(step);
    }
    for (int id = 0; id < std::ssize(places_); ++id) {
      if (!places_[id].is_input || !must_come(id)) continue;
      throw Error(fmt::format("pass {} reads an input of {} columns that it is not given", number,
                              places_[id].width));
    }
    std::ranges::reverse(steps);
    return steps;
  }

  std::vector<Operation> FuseSums(const std::vector<Operation>& steps) const {
    const auto adds_in_place = [&](const Operation& step) {
      return step.Is<op::ScaleAdd>() && step.addend.id != kNone &&
             places_[step.in.id].whole == step.out.id;
    };
    std::vector<Operation> fused;
    for (Operation step : steps) {
      if (step.Is<op::Normalize>() && !fused.empty() && adds_in_place(fused.back()) &&
          fused.back().out.id == step.in.id) {
        step.addend = fused.back().addend;
        const Value update = fused.back().in;
        fused.pop_back();
        if (!fused.empty() && fused.back().Is<op::SumExperts>() &&
            fused.back().out.id == update.id) {
          auto& norm = std::get<op::Normalize>(step.kind);
          norm.expert_parts = fused.back().in;
          norm.shared_part = fused.back().addend;
          fused.pop_back();
        }
      }
      fused.push_back(step);
    }
    return fused;
  }

  // `rows` is the most that any pass needs of each root.
  void AssignBuffers(const std::vector<int>& rows, Program& program) const {
    const std::vector<Lifetime> lifetimes = Lifetimes();
    std::vector<int> roots(places_.size());
    std::iota(roots.begin(), roots.end(), 0);
    std::erase_if(roots, [&](int id) { return rows[id] == 0; });
    std::ranges::stable_sort(roots, {}, [&](int root) { return lifetimes[root].first; });

    std::vector<int> buffer_of(places_.size(), kNone);
    std::vector<int> busy_until;
    for (const int root : roots) {
      const Place& place = places_[root];
      const auto suits = [&](int index) {
        const Buffer& buffer = program.buffers[index];
        return buffer.columns == place.width && buffer.is_logits == place.is_logits &&
               buffer.lines == place.lines && busy_until[index] < lifetimes[root].first;
      };
      int& index = buffer_of[root] = 0;
      while (index < std::ssize(busy_until) && !suits(index)) ++index;
      if (index == std::ssize(busy_until)) {
        program.buffers.push_back({0, place.width, place.is_logits, place.lines});
        busy_until.emplace_back();
      }
      program.buffers[index].rows = std::max(program.buffers[index].rows, rows[root]);
      busy_until[index] = lifetimes[root].last;
    }
    for (int id = 0; id < std::ssize(places_); ++id) {
      const Extent extent = ExtentOf(id);
      program.locations.push_back({buffer_of[extent.root], extent.begin});
    }
  }

  const Blueprint& net_;
  std::vector<Place> places_;
};

}  // namespace

Program Compile(const Blueprint& blueprint) { return Compiler(blueprint).Compile(); }

}  // namespace outrider::nn
