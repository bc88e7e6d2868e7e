outrider_add_library(outrider_cuda SOURCES attention_plan.cc no_cuda.cc)
