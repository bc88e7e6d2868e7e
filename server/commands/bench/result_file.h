// Results as files. All of it throws Error, naming the file.
#pragma once

#include <filesystem>
#include <string>

#include "outrider/result.pb.h"

namespace outrider::bench {

// It rises only when a field changes its meaning. Added fields leave it as it is.
inline constexpr int kFormatVersion = 1;

// A folder stands for its latest result.
std::filesystem::path FindResult(const std::filesystem::path& file_or_folder);
Result ReadResult(const std::filesystem::path& file);

// Makes the folder, and checks that it can be written.
void PrepareFolder(const std::filesystem::path& folder);

// Writes NAME.json and NAME.html under a name that is new, and returns the first one's path.
std::filesystem::path WriteResult(const Result& result, const std::string& page,
                                  const std::filesystem::path& folder);

}  // namespace outrider::bench
