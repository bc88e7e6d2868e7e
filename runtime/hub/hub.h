#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace outrider {

enum class ModelFiles {
  // config.json, and those of generation_config.json, the tokenizer and the chat template that
  // exist.
  kDescription,
  // Also the files that OpenWeights will map: PyTorch's only if the model has no safetensors.
  kWithWeights
};

struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  // The folder that holds each models--OWNER--NAME.
  std::filesystem::path cache;
  // A secret, sent to the endpoint alone. Empty for none.
  std::string token;
  bool offline = false;
  // Certificate authorities to trust in place of the system's. Empty for the system's.
  std::filesystem::path ca_bundle;
  // How long a question about a file, or a download that receives nothing, may take.
  std::chrono::seconds metadata_timeout{10};
  std::chrono::seconds stall_timeout{30};
  // Tries in a row that may fail, and the first pause between them, which doubles.
  int attempts = 5;
  std::chrono::milliseconds retry_pause{500};
};

// Reads the variables that huggingface_hub reads, its token file, and CURL_CA_BUNDLE or
// SSL_CERT_FILE. Throws Error, naming the variable, for a value that makes no sense.
HubSettings HubSettingsFromEnvironment();

// The folder that holds a model. An existing folder is returned as it is. A hub name is brought
// into the Hugging Face cache, which other processes may be using, with progress on stderr; the
// cache alone serves when offline or when the hub cannot be reached. An empty `revision` means
// "main".
//
// kDescription looks `revision` up on the hub and records its commit in the cache; kWithWeights
// keeps to the recorded commit. So ask for the description first, and both calls give the same
// folder.
//
// Throws Error with the model, the file and the cause.
std::filesystem::path LocateModel(const std::string& path_or_name, const std::string& revision,
                                  ModelFiles files, const HubSettings& settings);

}  // namespace outrider
