outrider_add_plugin(outrider_eagle
  PROTO eagle.proto SOURCES eagle_proposer.cc head_spec.cc network.cc)
target_link_libraries(outrider_eagle PRIVATE outrider_stepwise_head)
