#pragma once

#include <filesystem>
#include <memory>
#include <string>

namespace outrider::benchmark {

// `program serve model` on the GPU, with dummy weights and a free port.
class ServerProcess {
 public:
  // Returns once it listens. Throws Error, with its log, if it exits first.
  ServerProcess(const std::filesystem::path& program, const std::filesystem::path& model);
  // Waits until it has exited, and so freed the GPU's memory.
  ~ServerProcess();

  const std::string& Url() const { return url_; }

 private:
  struct Child;
  std::unique_ptr<Child> child_;
  std::string url_;
};

}  // namespace outrider::benchmark
