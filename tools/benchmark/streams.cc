#include "tools/benchmark/streams.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <memory>
#include <vector>

#include "outrider/error.h"
#include "outrider/noise.h"
#include "tools/benchmark/statistics.h"

namespace outrider::benchmark {
namespace {

std::string Prompt(const Streams& load, int request) {
  std::string text;
  for (int i = 0; i < load.prompt_tokens; ++i)
    text += static_cast<char>('a' + RandomBits(request, i) % 26);
  return text;
}

double Rate(const Streams& load, double start) {
  return static_cast<double>(load.requests) * load.answer_tokens / (Now() - start);
}

void Check(CURLcode code) {
  if (code != CURLE_OK) throw Error(fmt::format("a stream failed: {}", curl_easy_strerror(code)));
}

void Check(CURLMcode code) {
  if (code != CURLM_OK) throw Error(fmt::format("libcurl failed: {}", curl_multi_strerror(code)));
}

// One connection, and the response that it is receiving.
class Stream {
 public:
  explicit Stream(const std::string& url) {
    Check(curl_easy_setopt(handle_.get(), CURLOPT_URL, (url + "/v1/completions").c_str()));
    Check(curl_easy_setopt(handle_.get(), CURLOPT_NOPROXY, "*"));
    Check(curl_easy_setopt(handle_.get(), CURLOPT_WRITEFUNCTION, &Receive));
    Check(curl_easy_setopt(handle_.get(), CURLOPT_WRITEDATA, this));
    Check(curl_easy_setopt(handle_.get(), CURLOPT_PRIVATE, this));
  }

  void Begin(CURLM* pool, const Streams& load, int request) {
    const std::string body = fmt::format(
        R"({{"prompt": "{}", "max_tokens": {}, "temperature": 0, "ignore_eos": true,
             "stream": true, "stream_options": {{"include_usage": true}}}})",
        Prompt(load, request), load.answer_tokens);
    response_.clear();
    Check(curl_easy_setopt(handle_.get(), CURLOPT_COPYPOSTFIELDS, body.c_str()));
    Check(curl_multi_add_handle(pool, handle_.get()));
  }

  void End(CURLM* pool, const Streams& load) {
    Check(curl_multi_remove_handle(pool, handle_.get()));
    const std::string usage = fmt::format(R"("prompt_tokens":{},"completion_tokens":{},)",
                                          load.prompt_tokens, load.answer_tokens);
    if (response_.rfind(usage) == std::string::npos)
      throw Error("an answer is not whole: " + response_);
  }

 private:
  static size_t Receive(char* bytes, size_t /*one*/, size_t count, void* stream) {
    static_cast<Stream*>(stream)->response_.append(bytes, count);
    return count;
  }

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_easy_init(), &curl_easy_cleanup};
  std::string response_;
};

}  // namespace

StreamTimes StreamThroughEngine(Engine& engine, const Streams& load,
                                const std::function<void(Request&)>& adjust) {
  std::vector<double> sent_at;
  std::vector<double> first_token_at(load.requests);
  const auto send = [&] {
    const std::string prompt = Prompt(load, static_cast<int>(sent_at.size()));
    Request request = {.id = sent_at.size(),
                       .prompt = {prompt.begin(), prompt.end()},
                       .sampling = {.temperature = 0},
                       .max_tokens = load.answer_tokens,
                       .cache_salt = FreshSalt()};
    if (adjust) adjust(request);
    sent_at.push_back(Now());
    engine.Add(std::move(request));
  };
  StreamTimes times;
  const double start = Now();
  while (std::ssize(sent_at) < load.streams) send();
  while (engine.HasWork()) {
    const std::vector<Progress> step = engine.Step();
    const double now = Now();
    for (const Progress& progress : step) {
      double& first = first_token_at[progress.id];
      if (first == 0) times.first_token_seconds.push_back((first = now) - sent_at[progress.id]);
      if (!progress.end) continue;
      times.token_seconds.push_back((now - first) / (load.answer_tokens - 1));
      if (std::ssize(sent_at) < load.requests) send();
    }
  }
  times.tokens_per_second = Rate(load, start);
  return times;
}

double StreamThroughHttp(const std::string& url, const Streams& load) {
  const std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> pool(curl_multi_init(),
                                                                   &curl_multi_cleanup);
  std::vector<std::unique_ptr<Stream>> streams;
  int sent = 0;
  const double start = Now();
  while (sent < load.streams) {
    streams.emplace_back(std::make_unique<Stream>(url))->Begin(pool.get(), load, sent++);
  }
  for (int ended = 0; ended < load.requests;) {
    int count = 0;
    Check(curl_multi_poll(pool.get(), nullptr, 0, 1000, nullptr));
    Check(curl_multi_perform(pool.get(), &count));
    while (const CURLMsg* message = curl_multi_info_read(pool.get(), &count)) {
      Check(message->data.result);
      Stream* stream = nullptr;
      Check(curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &stream));
      stream->End(pool.get(), load);
      ++ended;
      if (sent < load.requests) stream->Begin(pool.get(), load, sent++);
    }
  }
  return Rate(load, start);
}

}  // namespace outrider::benchmark
