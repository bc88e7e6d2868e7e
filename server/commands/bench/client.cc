#include "server/commands/bench/client.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <chrono>
#include <cmath>
#include <map>
#include <memory>

#include "outrider/error.h"
#include "server/commands/bench/text.h"

namespace outrider::bench {

template <auto kFree>
struct Free {
  void operator()(auto* pointer) const { kFree(pointer); }
};

namespace {

constexpr double kLongestWaitSeconds = 0.1;
constexpr size_t kMostResponseBytes = 64 << 20;

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Check(CURLMcode code) {
  if (code != CURLM_OK) throw Error(fmt::format("libcurl failed: {}", curl_multi_strerror(code)));
}

// Empty if it has none.
std::string PartOf(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, 0) != CURLUE_OK) return "";
  return std::unique_ptr<char, Free<curl_free>>(text).get();
}

std::string RootOf(CURLU* url) {
  std::string text = PartOf(url, CURLUPART_URL);
  while (text.ends_with('/')) text.pop_back();
  if (text.ends_with("/v1")) text.resize(text.size() - 3);
  return text;
}

}  // namespace

// One request. With a `pool`, it is in there for as long as it lives, and its answer is a stream.
class Client::Transfer {
 public:
  Transfer(const Client& client, const Call& call, CURLM* pool = nullptr, double due = 0)
      : api_key_(client.api_key_), pool_(pool), due_(due), reader_(call.on_text) {
    if (!handle_) throw Error("libcurl could not start");
    Set(CURLOPT_URL, (client.url_ + call.path).c_str());
    Set(CURLOPT_NOPROXY, "*");
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_TIMEOUT_MS, std::lround(1000 * client.timeout_seconds_));
    const auto& [bundle, folder] = client.authorities_;
    if (!bundle.empty()) Set(CURLOPT_CAINFO, bundle.c_str());
    if (!folder.empty()) Set(CURLOPT_CAPATH, folder.c_str());
    Set(CURLOPT_ERRORBUFFER, detail_.data());
    Set(CURLOPT_WRITEFUNCTION, &Receive);
    Set(CURLOPT_WRITEDATA, this);
    AddHeader("Content-Type: application/json");
    // Or a long prompt would wait for the server's leave.
    AddHeader("Expect:");
    if (!client.api_key_.empty()) AddHeader("Authorization: Bearer " + client.api_key_);
    Set(CURLOPT_HTTPHEADER, headers_.get());
    if (!call.body.empty()) Set(CURLOPT_POSTFIELDS, call.body.c_str());
    if (pool_ != nullptr) Check(curl_multi_add_handle(pool_, Handle()));
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() {
    if (pool_ != nullptr) curl_multi_remove_handle(pool_, Handle());
  }

  CURL* Handle() const { return handle_.get(); }

  Response TakeResponse() {
    return {Status(), Status() == 200 ? std::move(body_) : WithoutKey(std::move(body_))};
  }

  // Other details have times in them, and `bench` counts failures by their text.
  std::string Describe(CURLcode code) const {
    const bool is_trust =
        code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    return is_trust && detail_[0] != 0 ? OneLine(detail_.data()) : curl_easy_strerror(code);
  }

  Outcome TakeOutcome(CURLcode code) {
    if (code != CURLE_OK) return {Describe(code)};
    if (Status() != 200) return {DescribeRefusal(Status(), WithoutKey(body_))};
    Outcome outcome = std::move(reader_).Finish();
    outcome.failure = WithoutKey(outcome.failure);
    return outcome;
  }

 private:
  // A gateway may quote the key in an error, which goes into the result.
  std::string WithoutKey(std::string text) const {
    if (!api_key_.empty()) boost::replace_all(text, api_key_, "<hidden>");
    return text;
  }

  void Set(CURLoption option, auto value) {
    const CURLcode code = curl_easy_setopt(Handle(), option, value);
    if (code != CURLE_OK) throw Error(fmt::format("libcurl failed: {}", curl_easy_strerror(code)));
  }

  void AddHeader(const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  }

  int Status() const {
    long status = 0;
    curl_easy_getinfo(Handle(), CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  static size_t Receive(char* bytes, size_t /*one*/, size_t count, void* self) noexcept {
    auto& transfer = *static_cast<Transfer*>(self);
    if (transfer.pool_ != nullptr && transfer.Status() == 200) {
      transfer.reader_.Take({bytes, count}, Now() - transfer.due_);
      return count;
    }
    transfer.body_.append(bytes, count);
    return transfer.body_.size() > kMostResponseBytes ? 0 : count;
  }

  const std::string& api_key_;
  CURLM* pool_;
  double due_;
  std::array<char, CURL_ERROR_SIZE> detail_ = {};
  std::unique_ptr<curl_slist, Free<curl_slist_free_all>> headers_;
  std::unique_ptr<CURL, Free<curl_easy_cleanup>> handle_{curl_easy_init()};
  AnswerReader reader_;
  std::string body_;
};

Client::Client(const std::string& url, std::string api_key, double timeout_seconds)
    : api_key_(std::move(api_key)), timeout_seconds_(timeout_seconds) {
  const std::unique_ptr<CURLU, Free<curl_url_cleanup>> parts(curl_url());
  const std::string whole = url.find("://") == std::string::npos ? "http://" + url : url;
  if (curl_url_set(parts.get(), CURLUPART_URL, whole.c_str(), 0) != CURLUE_OK ||
      !PartOf(parts.get(), CURLUPART_SCHEME).starts_with("http") ||
      whole.find_first_of("?#") != std::string::npos) {
    // Less any password.
    throw Error(fmt::format("'{}' is not an address such as http://127.0.0.1:8000",
                            OneLine(url.substr(url.rfind('@') + 1))));
  }
  if (api_key_.find_first_of("\r\n") != std::string::npos)
    throw Error("the API key has a line break");
  url_ = RootOf(parts.get());
  curl_url_set(parts.get(), CURLUPART_USER, nullptr, 0);
  curl_url_set(parts.get(), CURLUPART_PASSWORD, nullptr, 0);
  shown_url_ = OneLine(RootOf(parts.get()));
}

Response Client::Fetch(const Call& call) const {
  Transfer transfer(*this, call);
  if (const CURLcode code = curl_easy_perform(transfer.Handle()); code != CURLE_OK) {
    throw Error(fmt::format("no answer from {}{}: {}", Url(), call.path, transfer.Describe(code)));
  }
  return transfer.TakeResponse();
}

std::optional<Run> Client::Stream(std::span<const Call> calls, size_t streams,
                                  const std::function<bool(int ended)>& go_on) const {
  const std::unique_ptr<CURLM, Free<curl_multi_cleanup>> pool(curl_multi_init());
  std::map<CURL*, std::pair<size_t, std::unique_ptr<Transfer>>> open;
  Run run = {std::vector<Outcome>(calls.size())};
  const double start = Now();
  for (size_t next = 0; next < calls.size() || !open.empty();) {
    double wait = kLongestWaitSeconds;
    for (; next < calls.size() && open.size() < streams; ++next) {
      // Times count from when a request was due, so a client that lags hides no delay.
      const double now = Now();
      const double due = calls[next].due_seconds ? start + *calls[next].due_seconds : now;
      if (due > now) {
        wait = std::min(wait, due - now);
        break;
      }
      auto transfer = std::make_unique<Transfer>(*this, calls[next], pool.get(), due);
      CURL* handle = transfer->Handle();
      open[handle] = {next, std::move(transfer)};
    }
    int count = 0;
    // It returns at once if a request was added.
    Check(curl_multi_poll(pool.get(), nullptr, 0, static_cast<int>(1000 * wait), nullptr));
    Check(curl_multi_perform(pool.get(), &count));
    int ended = 0;
    for (; const CURLMsg* message = curl_multi_info_read(pool.get(), &count); ++ended) {
      const auto entry = open.extract(message->easy_handle);
      run.outcomes[entry.mapped().first] = entry.mapped().second->TakeOutcome(message->data.result);
    }
    run.seconds = Now() - start;
    if (!go_on(ended)) return std::nullopt;
  }
  return run;
}

}  // namespace outrider::bench
