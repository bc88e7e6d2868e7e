// hub_probe MODEL REVISION (description|weights)...: prints the folder that each call returns.
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <iostream>

#include "outrider/error.h"
#include "runtime/hub/hub.h"

int main(int argc, char** argv) try {
  using outrider::ModelFiles;
  spdlog::set_default_logger(spdlog::stderr_logger_st("probe"));
  outrider::HubSettings settings = outrider::HubSettingsFromEnvironment();
  settings.retry_pause = std::chrono::milliseconds(1);
  for (int i = 3; i < argc; ++i) {
    const ModelFiles files = std::string_view(argv[i]) == "weights" ? ModelFiles::kWithWeights
                                                                    : ModelFiles::kDescription;
    std::cout << LocateModel(argv[1], argv[2], files, settings).string() << '\n';
  }
} catch (const outrider::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << "unexpected exception: " << error.what() << '\n';
  return 2;
}
