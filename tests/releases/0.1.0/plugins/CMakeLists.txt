cmake_minimum_required(VERSION 3.25)
project(Plugins LANGUAGES CXX)

find_package(Outrider REQUIRED)
outrider_add_plugin(recall PROTO recall.proto SOURCES recall.cc)
outrider_add_plugin(successor PROTO successor.proto SOURCES successor.cc CUDA_SOURCES guess.cu)
outrider_add_plugin(outsiders PROTO outsiders.proto SOURCES outsiders.cc)
outrider_add_plugin(kinds PROTO kinds.proto SOURCES kinds.cc)
