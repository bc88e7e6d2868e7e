file(GLOB families CONFIGURE_DEPENDS families/*.cc)
outrider_add_library(outrider_models
  SOURCES common_keys.cc decoder.cc model_blueprint.cc rope_config.cc tensor_layout.cc ${families}
  LINK outrider_checkpoint outrider_network)
