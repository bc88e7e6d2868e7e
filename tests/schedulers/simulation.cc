#include "tests/schedulers/simulation.h"

#include <google/protobuf/text_format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>

#include "core/engine/trial_step.h"
#include "outrider/noise.h"
#include "server/setup/assembly/assembly.h"

namespace outrider::test {
namespace {

constexpr int kPages = 30000;

void MakeChain(int depth, double stated_rate, Draft& draft) {
  for (draft.size = 0; draft.size <= depth; ++draft.size) {
    draft.parent[draft.size] = draft.size - 1;
    draft.confidence[draft.size] = static_cast<float>(std::pow(stated_rate, draft.size));
  }
}

// Bound by reading weights for few rows and by arithmetic for many, with a soft knee between.
double Products(double weights, double arithmetic) {
  return std::cbrt(std::pow(weights, 3) + std::pow(arithmetic, 3));
}

}  // namespace

Machine Machine::WithDraftModel() {
  return {.pass_weights = 1.15, .pass_row = 0.004, .pass_key = 1.3e-5, .catches_up = true};
}

Machine Machine::WithNgram() { return {.pass_weights = 0, .pass_row = 0, .pass_key = 0}; }

Machine Machine::Cpu() {
  return {.kind = DeviceKind::kCpu,
          .limits = {512, 256, 16, 8192},
          .weights = 24,
          .row = 4,
          .logit_row = 0.5,
          .key = 2e-3,
          .pass_weights = 9,
          .pass_row = 1.5,
          .pass_key = 1e-3,
          .catches_up = true,
          .noise = 0.1};
}

double Machine::Target(int rows, int logit_rows, double keys) const {
  // A GPU works in tiles, so its cost jumps.
  if (kind == DeviceKind::kCuda && rows > 128) rows = CeilDiv(rows, 64) * 64;
  return Products(weights, row * rows + logit_row * logit_rows) + key * keys;
}

Simulation::Simulation(const Machine& the_machine, int depth, const std::string& type,
                       const std::string& options)
    : machine(the_machine), depth_(depth), device_(machine.kind, DType::kBFloat16) {
  spdlog::set_level(spdlog::level::err);
  const PluginRegistry plugins = LoadShippedPlugins();
  google::protobuf::Any packed;
  BOOST_REQUIRE(google::protobuf::TextFormat::ParseFromString(
      "[type.googleapis.com/outrider." + type + "] {" + options + "}", &packed));
  scheduler_ = plugins.Find<SchedulerFactory>(packed, "scheduler")
                   .create(packed, {{machine.limits, depth}, kPages, 0, &device_});
  if (depth > 0) scheduler_->Calibrate(*this);
}

std::optional<StepTimes> Simulation::Time(std::span<const TrialRequest> requests) {
  if (!TrialStep::Fits(requests, {machine.limits, depth_}, kPages)) return std::nullopt;
  const StepTimes times = Cost(requests);
  calibration_ms += times.seconds * 1e3;
  return times;
}

StepTimes Simulation::Cost(std::span<const TrialRequest> work, bool leads) {
  int rows = 0;
  int logit_rows = 0;
  double keys = 0;
  for (const TrialRequest& one : work) {
    rows += one.tokens + one.nodes - 1;
    logit_rows += one.nodes;
    keys += one.length;
  }
  double proposing = leads ? 0.03 : 0;
  for (int pass = 0; pass < depth_; ++pass) {
    int pass_rows = 0;
    double pass_keys = 0;
    for (const TrialRequest& one : work) {
      const int catch_up = pass == 0 && machine.catches_up && one.catch_up > 1 ? one.catch_up : 0;
      if ((one.depth <= pass && catch_up == 0) || one.length >= machine.draft_context) continue;
      pass_rows += std::max(catch_up, 1);
      pass_keys += one.length;
    }
    if (pass_rows == 0) break;
    proposing += Products(machine.pass_weights, machine.pass_row * pass_rows) +
                 machine.pass_key * pass_keys + (pass == 0 ? 0.03 : 0);
  }
  std::exponential_distribution<double> delay(1 / machine.noise);
  const double scale = machine.slowness / 1e3;
  StepTimes times = {.propose_seconds = proposing * scale * (1 + delay(random_)),
                     .score_seconds = machine.Target(device_.RowBucket(rows), logit_rows, keys) *
                                      scale * (1 + delay(random_))};
  times.seconds = times.propose_seconds + times.score_seconds +
                  (0.03 + 0.001 * static_cast<double>(work.size())) * scale;
  return times;
}

void Simulation::Add(const Client& client) {
  const Request request = {.id = next_id_++,
                           .prompt = std::vector<TokenId>(client.prompt_tokens),
                           .sampling = {.temperature = client.temperature},
                           .max_tokens = client.answer_tokens,
                           .max_draft_tokens = client.max_draft_tokens,
                           .fixed_drafts = client.fixed};
  requests_.push_back(std::make_unique<Simulated>(Simulated{
      .client = client, .request = request, .length = client.prompt_tokens, .added = now_}));
}

RequestView Simulation::View(const Simulated& one) const {
  RequestView view = {&one.request, one.length, one.computed, PagesFor(one.computed)};
  if (one.Answered() == 0) return view;
  view.max_depth = std::min({depth_, load_limit, std::max(machine.draft_context - one.length, 0),
                             one.client.max_draft_tokens.value_or(depth_),
                             one.client.answer_tokens - one.Answered() - 1});
  view.max_nodes = view.max_depth + 1;
  if (machine.has_leader) view.lead_depth = view.max_depth;
  if (machine.catches_up && view.max_depth > 0) view.backlog = one.length - one.caught_up;
  return view;
}

// A token is as easy to guess whenever it is tried, so that runs differ only by their choices.
double Simulation::Uniform(const Simulated& one, int position, int use) const {
  return UniformFromBits(RandomBits(RandomBits(one.request.id, use), position));
}

// Returns whether there is a draft. `report` gets the depth and the rows of the last proposer.
bool Simulation::Propose(Simulated& one, const Assignment& assignment, DraftChoice& choice,
                         Draft& draft, RequestReport& report) {
  const Client& client = one.client;
  const int lead_depth = std::max(assignment.depth, assignment.lead_depth);
  if (machine.has_leader && lead_depth > 0 && Uniform(one, one.length, 0) < client.lead_offers) {
    MakeChain(lead_depth, client.lead_rate, draft);
    // The target's token is always 0.
    draft.token[1] = Uniform(one, one.length, 1) < client.lead_rate ? 0 : 1;
    choice = {assignment.id, 0, &draft, draft.size, false, true};
    if (scheduler_->IsConfident(choice)) return true;
  }
  report.planned_depth = assignment.catch_up == View(one).backlog ? assignment.depth : 0;
  one.caught_up += report.caught_up = assignment.catch_up;
  if (report.planned_depth > 0 && Uniform(one, one.length, 0) < client.offers(one.Answered())) {
    MakeChain(report.planned_depth,
              client.stated_rate < 0 ? client.rate(one.Answered()) : client.stated_rate, draft);
    choice = {assignment.id, machine.has_leader ? 1 : 0, &draft, draft.size};
  }
  return draft.size > 1;
}

const StepRecord& Simulation::Step() {
  std::vector<RequestView> running;
  std::vector<RequestView> waiting;
  for (const auto& one : requests_) (one->running ? running : waiting).push_back(View(*one));
  const StepPlan plan = scheduler_->Plan(
      {running, waiting, kPages, machine.limits.requests - static_cast<int>(running.size())});

  std::vector<Simulated*> members;
  std::vector<TrialRequest> work;
  std::vector<RequestReport> reports;
  std::vector<Draft> drafts(plan.run.size());
  std::vector<DraftChoice> choices;
  int planned_rows = 0;
  bool leads = false;
  for (const Assignment& assignment : plan.run) {
    Simulated& one = **std::ranges::lower_bound(
        requests_, assignment.id, {}, [](const auto& other) { return other->request.id; });
    const RequestView view = View(one);
    if (assignment.depth > view.max_depth || assignment.nodes > view.max_nodes ||
        assignment.catch_up > view.backlog || assignment.lead_depth > view.lead_depth) {
      BOOST_FAIL("an assignment is too large");
    }
    planned_rows += assignment.tokens + assignment.nodes - 1;
    one.running = true;
    leads |= assignment.lead_depth > 0;
    RequestReport& report =
        reports.emplace_back(RequestReport{.id = assignment.id, .first_token = 0});
    if (DraftChoice choice; Propose(one, assignment, choice, drafts[members.size()], report)) {
      choices.push_back(choice);
    }
    members.push_back(&one);
    work.push_back({one.computed + assignment.tokens, assignment.tokens, report.planned_depth, 1,
                    report.caught_up});
  }
  if (plan.run.empty() || planned_rows > machine.limits.rows) BOOST_FAIL("the plan is invalid");
  if (!choices.empty()) scheduler_->Trim(choices);
  for (const DraftChoice& choice : choices) {
    const auto index = choice.draft - drafts.data();
    work[index].nodes = choice.keep;
    reports[index].proposer = choice.proposer;
    reports[index].proposed = choice.draft->size - 1;
    reports[index].verified = choice.keep - 1;
  }

  const StepTimes times = Cost(work, leads);
  StepRecord& record = steps.emplace_back(StepRecord{.ms = times.seconds * 1e3});
  now_ += record.ms;
  for (size_t i = 0; i < members.size(); ++i) {
    Simulated& one = *members[i];
    RequestReport& report = reports[i];
    record.has_prompt |= one.Answered() == 0;
    one.computed += work[i].tokens;
    if (one.computed < one.length) continue;
    const bool led = machine.has_leader && report.proposer == 0;
    const double rate = led ? one.client.lead_rate : one.client.rate(one.Answered());
    while (report.accepted < report.verified &&
           Uniform(one, one.length + report.accepted, 1) < rate) {
      report.last_node = ++report.accepted;
    }
    if (one.Answered() == 0) one.first_token = now_;
    one.computed += report.accepted;
    one.length = one.computed + 1;
    ++record.requests;
    record.drafting += work[i].depth > 0 ? 1 : 0;
    record.deepest = std::max(record.deepest, work[i].depth);
    record.verified += report.verified;
    record.tokens += report.accepted + 1;
  }
  scheduler_->Observe({.times = times, .requests = reports});

  std::erase_if(requests_, [&](const auto& one) {
    if (one->Answered() < one->client.answer_tokens) return false;
    outcomes.push_back({one->client.temperature, one->first_token - one->added,
                        (now_ - one->first_token) / (one->Answered() - 1)});
    return true;
  });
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
