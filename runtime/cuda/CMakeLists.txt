outrider_add_library(outrider_cuda SOURCES no_cuda.cc)
