outrider_add_library(outrider_parallel
  SOURCES
    child_ranks.cc collectives.cc job.cc job_key.cc launchers.cc membership.cc placement.cc
    rendezvous.cc shard.cc socket.cc socket_exchange.cc
  LINK
    outrider_checkpoint outrider_core outrider_log OpenSSL::Crypto spdlog::spdlog Threads::Threads)
outrider_compile_proto(outrider_parallel ${CMAKE_CURRENT_SOURCE_DIR}/job.proto outrider)
target_compile_definitions(outrider_parallel PRIVATE OUTRIDER_VERSION="${PROJECT_VERSION}")
