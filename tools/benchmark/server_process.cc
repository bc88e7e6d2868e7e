#include "tools/benchmark/server_process.h"

#include <boost/process/args.hpp>
#include <boost/process/child.hpp>
#include <boost/process/io.hpp>
#include <boost/process/pipe.hpp>
#include <limits>
#include <thread>
#include <vector>

#include "outrider/error.h"

namespace outrider::benchmark {

namespace process = boost::process;

struct ServerProcess::Child {
  process::ipstream log;
  process::child process;
  // A pipe that nobody reads would fill and block the server.
  std::jthread reader;
};

ServerProcess::ServerProcess(const std::filesystem::path& program,
                             const std::filesystem::path& model)
    : child_(std::make_unique<Child>()) {
  const std::vector<std::string> arguments = {"serve",  model,      "--load-format",
                                              "dummy",  "--device", "cuda",
                                              "--port", "0",        "--no-speculation"};
  child_->process =
      process::child(program.string(), process::args = arguments, process::std_err > child_->log);
  std::string log;
  for (std::string line; std::getline(child_->log, line); log += line + '\n') {
    if (line.find("Listening on") == std::string::npos) continue;
    url_ = line.substr(line.find("http://"));
    child_->reader =
        std::jthread([this] { child_->log.ignore(std::numeric_limits<std::streamsize>::max()); });
    return;
  }
  throw Error("the server did not start:\n" + log);
}

ServerProcess::~ServerProcess() {
  kill(child_->process.id(), SIGTERM);
  child_->reader.join();
  std::error_code ignored;
  child_->process.wait(ignored);
}

}  // namespace outrider::benchmark
