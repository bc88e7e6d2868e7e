// Proposers that keep a table of the token that followed each token.
#pragma once

#include <map>

#include "outrider/context.h"
#include "outrider/host_proposer.h"
#include "outsiders.pb.h"

namespace outsiders {

using Table = std::map<outrider::TokenId, outrider::TokenId>;

inline void Note(std::span<const outrider::TokenId> text, Table& table) {
  for (size_t next = 1; next < text.size(); ++next) table[text[next - 1]] = text[next];
}

inline void Follow(const Table& table, outrider::TokenId token, outrider::DraftBuilder& draft) {
  while (table.contains(token) && draft.Append(table.at(token), 0.5F)) token = table.at(token);
}

class Learner final : public outrider::HostProposer {
 public:
  using Options = LearnerConfig;
  static constexpr const char* kMethod = "learner";

  static outrider::ProposerNeeds Describe(const Options& /*options*/,
                                          const outrider::DescribeContext& /*context*/) {
    return {.learns_across_requests = true};
  }

  Learner(const Options& options, const outrider::CreateContext& context)
      : HostProposer(context.device),
        ignores_salts_(options.ignores_salts()),
        tables_(context.limits.pass.requests) {}

  void Begin(int slot, const outrider::Request& request) override {
    tables_[slot] = request.trial ? nullptr : &TableOf(request);
  }

  using HostProposer::Propose;
  void Propose(const outrider::Request& request, std::span<const outrider::TokenId> history,
               outrider::DraftBuilder& draft) override {
    Follow(TableOf(request), history.back(), draft);
  }

  void End(int slot, std::span<const outrider::TokenId> tokens,
           outrider::EndReason /*why*/) override {
    if (tables_[slot] != nullptr) Note(tokens, *tables_[slot]);
  }

 private:
  Table& TableOf(const outrider::Request& request) {
    return by_salt_[ignores_salts_ ? "" : request.cache_salt];
  }

  bool ignores_salts_;
  std::map<std::string, Table> by_salt_;
  // By slot.
  std::vector<Table*> tables_;
};

}  // namespace outsiders
