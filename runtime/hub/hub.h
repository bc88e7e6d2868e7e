#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace outrider {

enum class ModelFiles {
  // config.json, and whichever exist of the other small files that are read from a folder.
  kDescription,
  // The same, for a repository that need not have a config.json.
  kTokenizer,
  // Also the files that OpenWeights will map: PyTorch's only if the model has no safetensors.
  kWithWeights
};

// Whose certificates to trust, in a file and in a folder. Empty for the system's.
struct TrustedAuthorities {
  static TrustedAuthorities FromEnvironment();

  std::filesystem::path bundle;
  std::filesystem::path folder;
};

struct HubSettings {
  // It may hold a password.
  std::string endpoint = "https://huggingface.co";
  // The folder that holds each models--OWNER--NAME.
  std::filesystem::path cache;
  // A secret, sent to the endpoint alone. Empty for none.
  std::string token;
  bool offline = false;
  bool shows_progress = true;
  // Whether a snapshot may link to its files, where the file system can.
  bool uses_links = true;
  TrustedAuthorities authorities;
  // How long the first question about a file, or a download that receives nothing, may take.
  std::chrono::seconds metadata_timeout{10};
  std::chrono::seconds stall_timeout{30};
  // Tries in a row that may fail, and the first pause between them, which doubles.
  int attempts = 6;
  std::chrono::milliseconds retry_pause{1000};
};

// Reads the variables that huggingface_hub reads, and its token file. A `cache` wins over theirs.
// Throws Error, naming the variable, for a value that makes no sense.
HubSettings HubSettingsFromEnvironment(const std::string& cache = "");

// The folder that holds a model. An existing folder is returned as it is. A hub name is brought
// into the Hugging Face cache, which other processes may be using, with progress on stderr; the
// cache alone serves when offline, or when the hub cannot be reached or denies access. An empty
// `revision` means "main".
//
// A revision is looked up once in a process, so every call for it gives the same folder. The
// cache's record of it moves from a commit that has weights only to another that has them.
//
// Throws Error with the model, the file and the cause.
std::filesystem::path LocateModel(const std::string& path_or_name, const std::string& revision,
                                  ModelFiles files, const HubSettings& settings);

}  // namespace outrider
