outrider_add_library(outrider_network
  SOURCES
    attention_block.cc blueprint.cc builder.cc delta_block.cc dense_loader.cc device_network.cc
    expert_lists.cc expert_tensors.cc experts_block.cc kv_caches.cc kv_format.cc mlp_block.cc
    network_model.cc network_weights.cc
    padded_heads.cc page_layout.cc plugin_network.cc program.cc projections.cc recurrent_states.cc
    state_planner.cc token_tables.cc
  LINK outrider_checkpoint outrider_core outrider_log outrider_parallel)
