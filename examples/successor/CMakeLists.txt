cmake_minimum_required(VERSION 3.25)
project(Successor LANGUAGES CXX)

find_package(Outrider REQUIRED)
outrider_add_plugin(successor PROTO successor.proto SOURCES successor.cc CUDA_SOURCES guess.cu)
