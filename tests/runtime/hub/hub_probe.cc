// hub_probe MODEL REVISION (description|tokenizer|weights|wait)...: prints the folder that each
// call returns. "wait" reads standard input to its end.
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <iostream>
#include <limits>

#include "outrider/error.h"
#include "runtime/hub/hub.h"

int main(int argc, char** argv) try {
  using outrider::ModelFiles;
  spdlog::set_default_logger(spdlog::stderr_logger_st("probe"));
  outrider::HubSettings settings = outrider::HubSettingsFromEnvironment();
  settings.retry_pause = std::chrono::milliseconds(1);
  for (int i = 3; i < argc; ++i) {
    const std::string_view call = argv[i];
    if (call == "wait") {
      std::cin.ignore(std::numeric_limits<std::streamsize>::max());
      continue;
    }
    const ModelFiles files = call == "weights"     ? ModelFiles::kWithWeights
                             : call == "tokenizer" ? ModelFiles::kTokenizer
                                                   : ModelFiles::kDescription;
    std::cout << LocateModel(argv[1], argv[2], files, settings).string() << '\n' << std::flush;
  }
} catch (const outrider::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << "unexpected exception: " << error.what() << '\n';
  return 2;
}
