outrider_add_library(outrider_log
  SOURCES background_writer.cc log.cc long_task.cc LINK spdlog::spdlog Threads::Threads)
