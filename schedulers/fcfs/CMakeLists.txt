outrider_add_plugin(outrider_fcfs PROTO fcfs.proto SOURCES fcfs_scheduler.cc)
