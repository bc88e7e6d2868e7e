outrider_add_test(parallel_test SOURCES placement_test.cc rendezvous_test.cc LINK outrider_parallel)
outrider_add_test(shard_test SOURCES collectives_test.cc shard_test.cc LINK outrider_library)
