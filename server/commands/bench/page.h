#pragma once

#include <string>

#include "outrider/result.pb.h"

namespace outrider::bench {

// One HTML page, which runs no script and loads nothing.
std::string HtmlReport(const Result& result);

}  // namespace outrider::bench
