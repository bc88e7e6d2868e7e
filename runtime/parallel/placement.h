#pragma once

#include <chrono>
#include <string>

#include "runtime/parallel/launchers.h"

namespace outrider {

class Config;

// Where this process stands in its job, and how it finds the others. Plain data.
struct Placement {
  int rank = 0;
  int ranks = 1;
  // On this machine.
  int local_rank = 0;
  int local_ranks = 1;
  // How many of the ranks after this one it starts itself.
  int children = 0;
  // Whether another rank started it.
  bool is_child = false;

  // Rank 0's. Port 0 stands for any free one.
  std::string address = "127.0.0.1";
  int port = 0;
  std::chrono::milliseconds join_timeout = std::chrono::minutes(5);
  // A secret that every rank of the job has.
  std::string key;
  // What every rank must agree on: the version, the model and the rank count.
  std::string purpose;
};

// From the config and the variables of a launcher, or of the rank that started this process.
// Throws Error, naming the setting or the variable.
Placement FindPlacement(const Config& config, const Environment& environment = ProcessEnvironment);

// The variable, as NAME=VALUE, that tells child number `index`, from 1, its placement.
std::string ChildVariable(const Placement& parent, int index);

}  // namespace outrider
