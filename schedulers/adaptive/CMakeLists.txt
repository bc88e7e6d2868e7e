outrider_add_plugin(outrider_adaptive
  PROTO adaptive.proto
  SOURCES
    acceptance.cc adaptive_scheduler.cc calibration.cc cost_model.cc curve.cc expert_use.cc guesses.cc
    newcomers.cc step_policy.cc)
target_link_libraries(outrider_adaptive PRIVATE outrider_step_budget fmt::fmt spdlog::spdlog)
