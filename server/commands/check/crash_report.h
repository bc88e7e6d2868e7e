#pragma once

#include <string_view>

namespace outrider::check {

// From now on, a fatal signal during a PluginCall writes a line to standard output that names the
// plugin and the test, and exits with 1. Call it on the engine's thread.
void ReportCrashes();

// What the next crash is reported under.
void NameTest(std::string_view test);

// Says, while it lives, who is running. Both strings must last as long.
class PluginCall {
 public:
  PluginCall(const char* plugin, const char* method);
  PluginCall(const PluginCall&) = delete;
  PluginCall& operator=(const PluginCall&) = delete;
  ~PluginCall();
};

}  // namespace outrider::check
