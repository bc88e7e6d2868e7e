outrider_add_plugin(outrider_mtp PROTO mtp.proto SOURCES assistant.cc mtp_proposer.cc)
target_link_libraries(outrider_mtp PRIVATE outrider_stepwise_head)
