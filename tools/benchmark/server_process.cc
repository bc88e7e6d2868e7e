#include "tools/benchmark/start_time.h"

#include <boost/process/args.hpp>
#include <boost/process/child.hpp>
#include <boost/process/io.hpp>
#include <boost/process/pipe.hpp>
#include <chrono>
#include <string>
#include <vector>

#include "outrider/error.h"

namespace outrider::benchmark {

double MeasureStart(const std::filesystem::path& program, const std::filesystem::path& model) {
  namespace process = boost::process;
  const std::vector<std::string> arguments = {"serve",    model,  "--load-format", "dummy",
                                              "--device", "cuda", "--port",        "0"};
  const auto start = std::chrono::steady_clock::now();
  process::ipstream errors;
  process::child server(program.string(), process::args = arguments, process::std_err > errors);
  std::string log;
  for (std::string line; std::getline(errors, line); log += line + '\n') {
    if (line.find("Listening on") == std::string::npos) continue;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    kill(server.id(), SIGTERM);
    server.wait();  // The next target needs its memory.
    return elapsed.count();
  }
  throw Error("the server did not start:\n" + log);
}

}  // namespace outrider::benchmark
