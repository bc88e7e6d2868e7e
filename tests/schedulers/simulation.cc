#include "tests/schedulers/simulation.h"

#include <google/protobuf/text_format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <numbers>

#include "core/engine/trial_step.h"
#include "outrider/noise.h"
#include "server/setup/assembly/assembly.h"

namespace outrider::test {
namespace {

// Bound by reading weights for few rows and by arithmetic for many, with a soft knee between.
double Products(double weights, double arithmetic) {
  return std::cbrt(std::pow(weights, 3) + std::pow(arithmetic, 3));
}

double HostMs(size_t requests) { return 0.03 + 0.001 * static_cast<double>(requests); }

}  // namespace

Machine Machine::WithDraftModel() {
  return {.pass_weights = 1.15,
          .pass_row = 0.004,
          .pass_key = 1.3e-5,
          .observed_row = 0,
          .catches_up = true};
}

Machine Machine::WithNgram() {
  return {.pass_weights = 0, .pass_row = 0, .pass_key = 0, .observed_row = 0};
}

Machine Machine::Cpu() {
  return {.kind = DeviceKind::kCpu,
          .limits = {512, 256, 16, 8192},
          .weights = 24,
          .row = 4,
          .logit_row = 0.5,
          .key = 1.5e-3,
          .pair = 5e-4,
          .pass_weights = 9,
          .pass_row = 1.5,
          .pass_key = 1e-3,
          .observed_row = 0,
          .catches_up = true,
          .noise = 0.1};
}

Machine Machine::WithBlockDrafter() {
  return {.pass_weights = 1.2,
          .pass_row = 0.005,
          .pass_key = 7e-6,
          .observing_weights = 0.085,
          .observed_row = 4e-4,
          .has_one_pass = true};
}

Machine Machine::WithExperts() {
  return {.weights = 1.5,
          .expert_weights = 20,
          .row = 0.012,
          .key = 3.2e-5,
          .pair = 4.5e-6,
          .pass_weights = 0.2};
}

Machine Machine::WithStates() {
  return {.weights = 10, .state = 0.11, .row = 0.05, .key = 2e-5, .pass_weights = 1};
}

double Machine::Target(int padded_rows, int logit_rows, double expert_share) const {
  // A GPU works in tiles, so its cost jumps.
  if (kind == DeviceKind::kCuda && padded_rows > 128) padded_rows = CeilDiv(padded_rows, 64) * 64;
  return Products(weights + expert_weights * expert_share,
                  row * padded_rows + logit_row * logit_rows);
}

Simulation::Simulation(const Machine& the_machine, int depth, const std::string& type,
                       const std::string& options)
    : machine(the_machine),
      depth_(depth),
      device_(machine.kind, DType::kBFloat16),
      allocator_({{machine.limits, depth}, machine.pages}, true),
      filled_(machine.pages),
      queue_(machine.limits, allocator_) {
  for (int slot = 0; slot < machine.limits.requests; ++slot) free_slots_.push_back(slot);
  if (machine.pages_in_a_loan > 0) {
    loans_.emplace(allocator_, filled_, LoanLayout{machine.pages_in_a_loan, 1, machine.pages},
                   machine.pages, machine.limits.requests, [](PageId /*page*/) {});
  }
  spdlog::set_level(spdlog::level::err);
  const PluginRegistry plugins = LoadShippedPlugins();
  google::protobuf::Any packed;
  BOOST_REQUIRE(google::protobuf::TextFormat::ParseFromString(
      "[type.googleapis.com/outrider." + type + "] {" + options + "}", &packed));
  const int pages = loans_ ? loans_->Layout().WithState(machine.pages) : machine.pages;
  scheduler_ =
      plugins.Find<SchedulerFactory>(packed, "scheduler")
          .create(
              packed,
              {{machine.limits, depth}, pages, 0, &device_, machine.state > 0, loans_.has_value()});
  if (depth > 0) scheduler_->Calibrate(*this);
}

std::optional<StepTimes> Simulation::Time(std::span<const TrialRequest> requests) {
  if (!TrialStep::Fits(requests, {machine.limits, depth_}, machine.pages)) return std::nullopt;
  const bool leaders_only = requests.front().leaders_only;
  if (leaders_only && !machine.has_leader) return std::nullopt;
  const bool leads = machine.has_leader && requests.back().depth > 0;
  const double proposing = ProposingMs(requests.first(leaders_only ? 0 : requests.size()), leads);
  StepTimes times = TimesOf(proposing, requests, /*novelty=*/1);
  int rows = 0;
  for (const TrialRequest& request : requests) rows += request.tokens;
  times.seconds += times.observe_seconds = ObservingMs(rows) / 1e3;
  calibration_ms += times.seconds * 1e3;
  return times;
}

double Simulation::Noisy(double ms) {
  return ms * machine.slowness * (1 + std::exponential_distribution(1 / machine.noise)(random_));
}

double Simulation::ProposingMs(std::span<const TrialRequest> work, bool leads) {
  double ms = leads ? 0.03 : 0;
  for (int pass = 0; pass < (machine.has_one_pass ? 1 : depth_); ++pass) {
    int rows = 0;
    double keys = 0;
    for (const TrialRequest& one : work) {
      const int catch_up = pass == 0 && machine.catches_up && one.catch_up > 1 ? one.catch_up : 0;
      if ((one.depth <= pass && catch_up == 0) || one.length >= machine.draft_context) continue;
      rows += machine.has_one_pass ? depth_ + 1 : std::max(catch_up, 1);
      keys += one.length + catch_up * (one.length - catch_up / 2.0) * machine.pair / machine.key;
    }
    if (rows == 0) break;
    ms += Products(machine.pass_weights, machine.pass_row * rows) + machine.pass_key * keys +
          (pass == 0 ? 0.03 : 0);
  }
  return Noisy(ms);
}

StepTimes Simulation::TimesOf(double proposing, std::span<const TrialRequest> work,
                              double novelty) {
  const auto requests = static_cast<double>(work.size());
  int drafts = 0;
  int rows = 0;
  int logit_rows = 0;
  double attention = 0;
  for (const TrialRequest& one : work) {
    rows += one.tokens + one.nodes - 1;
    logit_rows += one.nodes;
    drafts += one.nodes > 1 ? 1 : 0;
    const double pairs =
        one.tokens * (one.length - one.tokens / 2.0) + (one.nodes - 1.0) * one.length;
    attention += machine.key * one.length + machine.pair * pairs;
  }
  const double experts =
      machine.expert_weights == 0
          ? 0
          : ExpertShape{128, 8}.ShareChosenBy(std::lerp(requests, rows, novelty));
  // A draft only reads its state, and its accepted path is taken in afterwards.
  const double scoring = Noisy(machine.Target(device_.RowBucket(rows), logit_rows, experts) +
                               attention + machine.state * (requests - drafts / 2.0));
  const double rest = (HostMs(work.size()) + machine.state * drafts) * machine.slowness;
  return {.seconds = (proposing + scoring + rest) / 1e3,
          .propose_seconds = proposing / 1e3,
          .score_seconds = scoring / 1e3,
          .expert_share = experts};
}

double Simulation::ObservingMs(int rows) const {
  if (depth_ == 0 || rows == 0 || machine.observed_row == 0) return 0;
  return machine.slowness * Products(machine.observing_weights, machine.observed_row * rows);
}

void Simulation::Add(const Client& client) {
  const RequestId id = next_id_++;
  requests_[id] = {.client = client, .added = now_};
  // Answers are zeros.
  std::vector<TokenId> prompt(client.prompt_tokens,
                              client.chat ? -2 - *client.chat : static_cast<TokenId>(id + 1));
  std::fill_n(prompt.begin(), client.system_tokens, -1);
  queue_.Add(RequestGroup::Of({.id = id,
                               .prompt = std::move(prompt),
                               .sampling = {.temperature = client.temperature},
                               .max_tokens = client.max_tokens.value_or(client.answer_tokens),
                               .max_draft_tokens = client.max_draft_tokens,
                               .fixed_drafts = client.fixed}));
}

void Simulation::Arrive(int id, const benchmark::Arrival& arrival) {
  Client client = usual;
  client.rate = [rate = arrival.acceptance](int /*tokens*/) { return rate; };
  client.prompt_tokens = arrival.prompt_tokens;
  client.answer_tokens = arrival.answer_tokens;
  client.temperature = arrival.temperature;
  client.max_tokens = machine.limits.context;
  // The scheduler and the cache may remember earlier traffic.
  if (id == 0) first_arrival_ = next_id_;
  client.chat = static_cast<int>(first_arrival_) + arrival.chat;
  Add(client);
}

void Simulation::Stop(int id) { Remove(first_arrival_ + id); }

std::vector<Simulation::Tokens> Simulation::Serve(const std::function<void()>& take_arrivals) {
  Step(take_arrivals);
  return last_tokens_;
}

void Simulation::Remove(RequestId id) {
  if (Sequence* sequence = queue_.Find(id); sequence != nullptr && sequence->residence)
    Vacate(*sequence);
  queue_.Remove(id);
  requests_.erase(id);
}

void Simulation::Vacate(Sequence& sequence) {
  if (loans_) loans_->Release(sequence.residence->slot);
  allocator_.Release(sequence.residence->slot);
  free_slots_.push_back(sequence.residence->slot);
  sequence.residence.reset();
  std::erase(running_, &sequence);
}

void Simulation::CancelNewest(int count) {
  for (; count > 0; --count) Remove(requests_.rbegin()->first);
}

RequestView Simulation::View(const Simulated& one) const {
  const Sequence& sequence = *one.sequence;
  RequestView view = {&sequence.request, one.Length(), sequence.offered.tokens,
                      sequence.offered.pages_in_use};
  view.shared_pages = view.pages;
  view.tier = sequence.tier;
  view.place = sequence.place;
  if (!sequence.residence) return view;
  view.computed = sequence.Computed();
  view.pages = static_cast<int>(allocator_.Pages(sequence.residence->slot).size());
  view.shared_pages = allocator_.SharedPages(sequence.residence->slot);
  if (ObservingMs(1) > 0) view.unobserved = view.computed - one.covered;
  if (!sequence.Decoding() || !sequence.residence->affords_state) return view;
  view.max_depth = std::min({depth_, load_limit, std::max(machine.draft_context - one.Length(), 0),
                             sequence.DraftRoom()});
  view.max_nodes = view.max_depth + 1;
  if (machine.has_leader) view.lead_depth = view.max_depth;
  if (machine.catches_up && view.max_depth > 0) view.backlog = one.Length() - one.covered;
  return view;
}

SchedulerView Simulation::View() {
  const std::span<Sequence* const> line = queue_.Arrange();
  views_.clear();
  for (Sequence* sequence : running_) {
    Simulated& one = requests_.at(sequence->request.id);
    filled_.Skip(PagesWithState(*sequence), one.covered, sequence->Computed());
    sequence->residence->affords_state =
        !loans_ || loans_->Affords(sequence->residence->slot, PagesFor(one.Length()));
    views_.push_back(View(one));
  }
  int rows = machine.limits.rows;
  for (Sequence* sequence : line) {
    if (sequence->residence) continue;
    sequence->offered =
        rows > 0 ? allocator_.FindPrefix(sequence->request, sequence->tokens) : PrefixMatch();
    rows -= sequence->Length() - sequence->offered.tokens;
    Simulated& one = requests_.at(sequence->request.id);
    one.sequence = sequence;
    views_.push_back(View(one));
  }
  const std::span<const RequestView> views = views_;
  const int pages = loans_ ? loans_->PagesOnOffer() : allocator_.FreePages();
  return {views.first(running_.size()), views.subspan(running_.size()), pages,
          static_cast<int>(free_slots_.size())};
}

void Simulation::Start(std::span<const Assignment> run, std::deque<Task>& tasks) {
  const auto started = std::ssize(tasks);
  for (const Assignment& assignment : run) {
    Simulated& one = requests_.at(assignment.id);
    const RequestView view = View(one);
    if (assignment.depth > (view.unobserved > 0 ? 0 : view.max_depth) ||
        assignment.nodes > view.max_nodes || assignment.catch_up > view.backlog ||
        assignment.lead_depth > view.lead_depth || assignment.replay > view.unobserved) {
      BOOST_FAIL("an assignment is too large");
    }
    tasks.push_back(
        {.sequence = one.sequence, .assignment = assignment, .admitted = !one.sequence->residence});
    if (tasks.back().admitted) Admit(one);
  }
  // Only now, since it may evict a prefix that was offered.
  for (auto task = tasks.begin() + started; task != tasks.end(); ++task) {
    const int slot = task->sequence->residence->slot;
    const size_t held = allocator_.Pages(slot).size();
    task->Begin();
    const int entries = task->RootPosition() + task->assignment.nodes;
    if (loans_) loans_->MakeRoom(PagesFor(entries) - static_cast<int>(held));
    allocator_.Reserve(slot, entries);
    task->pages = allocator_.Pages(slot);
    filled_.Clear(task->pages.subspan(held));
    if (loans_) loans_->Reassign(task->pages.subspan(held));
  }
  for (auto task = tasks.begin() + started; task != tasks.end(); ++task) {
    if (!task->admitted) continue;
    filled_.Skip(PagesWithState(*task->sequence), requests_.at(task->assignment.id).covered = 0,
                 task->first_position);
  }
}

std::span<const PageId> Simulation::PagesWithState(const Sequence& sequence) {
  const int slot = sequence.residence->slot;
  return loans_ ? loans_->Reuse(slot, allocator_.Pages(slot)) : allocator_.Pages(slot);
}

bool Simulation::Cover(const Task& task, int entries) {
  return !loans_ ||
         loans_->Cover(task.sequence->residence->slot, task.pages.first(PagesFor(entries)));
}

void Simulation::Admit(Simulated& one) {
  Sequence& sequence = *one.sequence;
  const int slot = free_slots_.back();
  free_slots_.pop_back();
  const int cached = std::exchange(sequence.offered, {}).tokens;
  allocator_.ReusePrefix(slot, sequence.request, sequence.tokens, cached);
  sequence.residence = Residence{.slot = slot, .computed = cached};
  cached_tokens += cached;
  running_.push_back(&sequence);
  queue_.Started(sequence);
}

// A token is as easy to guess whenever it is tried, so that runs differ only by their choices.
double Simulation::Uniform(const Simulated& one, int position, int use) {
  return UniformFromBits(RandomBits(RandomBits(one.sequence->request.id, use), position));
}

double Simulation::Chance(const Simulated& one, int position, bool led) {
  const double rate = led ? one.client.lead_rate : one.client.rate(one.Answered());
  // The mean of this power is the rate.
  return one.client.uneven ? std::pow(Uniform(one, position, 2), 1 / rate - 1) : rate;
}

void Simulation::MakeChain(const Simulated& one, int depth, bool led, Draft& draft) {
  const Client& client = one.client;
  draft.confidence[0] = 1;
  for (draft.size = 1; draft.size <= depth; ++draft.size) {
    const int position = one.Length() + draft.size - 1;
    const double stated = client.stated_rate < 0 ? Chance(one, position, led) : client.stated_rate;
    const double uniform = Uniform(one, position, 3);
    const double odds =
        std::exp(client.bias) *
        std::pow(uniform / (1 - uniform), client.noise * std::numbers::sqrt3 / std::numbers::pi);
    draft.parent[draft.size] = draft.size - 1;
    draft.confidence[draft.size] = draft.confidence[draft.size - 1] *
                                   static_cast<float>(stated * odds / (stated * odds + 1 - stated));
  }
}

// Returns whether there is a draft. The report gets the depth and the rows of the last proposer.
bool Simulation::Propose(Task& task, DraftChoice& choice) {
  const Assignment& assignment = task.assignment;
  Simulated& one = requests_.at(assignment.id);
  RequestReport& report = task.report;
  const int lead_depth = std::exchange(report.planned_depth, 0);
  const double luck = Uniform(one, one.Length(), 0);
  if (machine.has_leader && lead_depth > 0 && luck < one.client.lead_offers) {
    MakeChain(one, lead_depth, true, task.draft);
    choice = {assignment.id, 0, &task.draft, task.draft.size, false, true};
    if (scheduler_->IsConfident(choice)) return true;
  }
  if (Cover(task, one.covered + assignment.catch_up)) {
    report.planned_depth = assignment.catch_up == View(one).backlog ? assignment.depth : 0;
    filled_.Extend(task.pages, one.covered, report.caught_up = assignment.catch_up);
  }
  if (report.planned_depth > 0 && luck < one.client.offers(one.Answered())) {
    MakeChain(one, report.planned_depth, false, task.draft);
    choice = {assignment.id, machine.has_leader ? 1 : 0, &task.draft, task.draft.size};
  }
  return task.draft.size > 1;
}

void Simulation::Commit(Task& task, StepRecord& record) {
  Simulated& one = requests_.at(task.assignment.id);
  RequestReport& report = task.report;
  int& computed = one.sequence->residence->computed += task.assignment.tokens;
  if (computed < one.Length()) return;
  const bool led = machine.has_leader && report.proposer == 0;
  for (int position = one.Length(); report.accepted < report.verified; ++position) {
    if (Uniform(one, position, 1) >= Chance(one, position, led)) break;
    report.last_node = ++report.accepted;
  }
  if (one.Answered() == 0) one.first_token = now_;
  computed += report.accepted;
  one.sequence->tokens.resize(computed + 1);
  ++record.requests;
  record.drafting += report.planned_depth > 0 ? 1 : 0;
  record.deepest = std::max(record.deepest, report.planned_depth);
  record.verified += report.verified;
  record.tokens += report.accepted + 1;
  last_tokens_.emplace_back(task.assignment.id - first_arrival_, report.accepted + 1);
}

void Simulation::Observe(const Task& task, StepRecord& record) {
  if (ObservingMs(1) == 0) return;
  int& covered = requests_.at(task.assignment.id).covered;
  int rows = task.assignment.replay;
  if (task.assignment.observed && covered + rows == task.first_position)
    rows = task.sequence->Computed() - covered;
  if (!Cover(task, covered + rows)) rows = 0;
  filled_.Extend(task.pages, covered, rows);
  record.observed += rows;
  record.replayed += task.assignment.replay;
}

const StepRecord& Simulation::Step(const std::function<void()>& take_arrivals) {
  StepPlan plan = scheduler_->Plan(View());
  for (const RequestId id : plan.preempt) Vacate(*queue_.Find(id));
  std::deque<Task> tasks;
  Start(plan.run, tasks);
  std::vector<TrialRequest> work;
  std::vector<DraftChoice> choices;
  std::vector<Task*> drafted;
  bool leads = false;
  for (Task& task : tasks) {
    leads |= machine.has_leader && task.report.planned_depth > 0;
    if (DraftChoice choice; Propose(task, choice)) {
      choices.push_back(choice);
      drafted.push_back(&task);
    }
    const int caught_up = requests_.at(task.assignment.id).covered;
    work.push_back({task.report.caught_up > 0 ? caught_up : task.RootPosition() + 1, 1,
                    task.report.planned_depth, 1, task.report.caught_up});
  }
  const double proposing = ProposingMs(work, leads);
  now_ += proposing;
  if (const size_t known = requests_.size(); proposing > 0 && take_arrivals) {
    take_arrivals();
    if (requests_.size() > known) Start(scheduler_->AdmitLate(View(), plan), tasks);
  }
  if (!choices.empty()) scheduler_->Trim(choices);
  for (size_t i = 0; i < choices.size(); ++i) {
    drafted[i]->report.proposer = choices[i].proposer;
    drafted[i]->report.proposed = choices[i].draft->size - 1;
    drafted[i]->report.verified = choices[i].keep - 1;
  }

  work.clear();
  int planned_rows = 0;
  for (const Task& task : tasks) {
    const int replay = task.assignment.replay;
    planned_rows += task.assignment.tokens + task.assignment.nodes - 1 + replay;
    if (replay > 0) work.push_back({requests_.at(task.assignment.id).covered + replay, replay});
    work.push_back({task.RootPosition() + 1, task.assignment.tokens, 0, task.report.verified + 1});
  }
  if (tasks.empty() || planned_rows > machine.limits.rows ||
      std::ssize(work) > machine.limits.requests)
    BOOST_FAIL("the plan is invalid");
  StepTimes times = TimesOf(proposing, work, machine.expert_novelty);
  StepRecord& record = steps.emplace_back(StepRecord{.ms = times.seconds * 1e3});
  now_ += record.ms - proposing;
  last_tokens_.clear();
  std::vector<RequestReport> reports;
  for (Task& task : tasks) {
    Commit(task, record);
    Observe(task, record);
    const Sequence& sequence = *task.sequence;
    allocator_.Publish(sequence.residence->slot, sequence.request, sequence.tokens,
                       sequence.Computed());
    reports.push_back(task.report);
  }
  // A head stores its keys while the host plans the next step, which is half of the host's time.
  const double observing = std::max(ObservingMs(record.observed) - HostMs(work.size()) / 2, 0.0);
  now_ += observing;
  record.ms += observing;
  times.seconds += observing / 1e3;
  scheduler_->Observe({.times = times, .requests = reports});
  for (const Task& task : tasks) {
    queue_.Served(task);
    const Simulated& one = requests_.at(task.assignment.id);
    if (one.Answered() < one.client.answer_tokens) continue;
    outcomes.push_back({one.client.temperature, one.first_token - one.added,
                        (now_ - one.first_token) / (one.client.answer_tokens - 1)});
    Remove(task.assignment.id);
  }
  return record;
}

void Simulation::Finish() {
  while (!requests_.empty()) Step();
}

double Simulation::RunStreams(int streams, int requests, const std::function<Client(int)>& client) {
  const double start = now_;
  double tokens = 0;
  for (int sent = 0; sent < requests || !requests_.empty(); tokens += Step().tokens) {
    while (sent < requests && std::ssize(requests_) < streams) Add(client(sent++));
  }
  return tokens / (now_ - start);
}

}  // namespace outrider::test
