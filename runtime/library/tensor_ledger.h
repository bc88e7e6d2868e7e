#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "outrider/checkpoint.h"
#include "runtime/library/tensor_log.h"

namespace outrider {

bool HasAnyPrefix(const std::string& name, std::span<const std::string> prefixes);

// Who has read the tensors of one folder, which a model and plugins may share. `owner` names the
// folder in messages.
class TensorLedger {
 public:
  // The same tensors, for a plugin or its network to read.
  std::unique_ptr<Checkpoint> ForPlugin(std::unique_ptr<Checkpoint> checkpoint) const {
    return read_by_plugins_.Watch(std::move(checkpoint));
  }

  // A whole model was loaded, and did not read these. `spare` ones are no part of it, and may stay
  // unread.
  void NoteModel(const std::string& owner, std::vector<std::string> unread,
                 std::vector<std::string> spare);
  // A plugin's network was loaded from among `stored`.
  void NoteNetwork(const std::string& owner, std::vector<std::string> stored,
                   std::span<const std::string> unused_prefixes);

  // Throws Error, naming them, if tensors are left that nobody reads. Logs those that may be.
  void RequireAllRead() const;

 private:
  std::string owner_;
  TensorLog read_by_plugins_;
  std::optional<std::vector<std::string>> unread_by_model_;
  std::vector<std::string> spare_;
  std::vector<std::string> stored_for_networks_;
  std::vector<std::string> unused_prefixes_;
};

}  // namespace outrider
