#pragma once

#include <string>
#include <string_view>

namespace outrider {

// Unicode Normalization Form C of valid UTF-8, in near-linear time.
std::string ToNfc(std::string_view text);

}  // namespace outrider
