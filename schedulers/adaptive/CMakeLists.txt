outrider_add_plugin(outrider_adaptive
  PROTO adaptive.proto
  SOURCES
    acceptance.cc adaptive_scheduler.cc calibration.cc cost_model.cc curve.cc depth_search.cc
    step_accounts.cc step_leaders.cc step_policy.cc step_probes.cc step_survey.cc trimming.cc)
target_link_libraries(outrider_adaptive PRIVATE outrider_step_budget fmt::fmt spdlog::spdlog)
