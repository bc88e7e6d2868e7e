#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/hub/hub.h"
#include "server/commands/bench/answer_reader.h"

namespace outrider::bench {

struct Call {
  // Such as "/v1/completions".
  std::string path;
  // Empty for a GET.
  std::string body;
  // When to send it, from the start of its run. Absent means as soon as a stream is free.
  std::optional<double> due_seconds;
  TextListener on_text;
};

struct Response {
  int status = 0;
  std::string body;
};

struct Run {
  // In the order of the calls.
  std::vector<Outcome> outcomes;
  double seconds = 0;
  // The caller's number for the first call.
  int first_request = 0;
};

// Talks to one server, directly: it uses no proxy and follows no redirect.
class Client {
 public:
  // `url` may end in /v1, and lack its scheme. A timeout of 0 is none. Throws Error if it is no
  // HTTP address.
  Client(const std::string& url, std::string api_key, double timeout_seconds);

  // With no /v1, and no password.
  const std::string& Url() const { return shown_url_; }

  // Throws Error if no response comes.
  Response Fetch(const Call& call) const;

  // Streams the answers, at most `streams` at once. `go_on` is told how many more have ended, at
  // least ten times a second; if it returns false, the run is given up.
  std::optional<Run> Stream(std::span<const Call> calls, size_t streams,
                            const std::function<bool(int ended)>& go_on) const;

 private:
  class Transfer;

  std::string url_;
  std::string shown_url_;
  std::string api_key_;
  double timeout_seconds_;
  TrustedAuthorities authorities_ = TrustedAuthorities::FromEnvironment();
};

}  // namespace outrider::bench
