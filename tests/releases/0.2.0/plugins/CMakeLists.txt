cmake_minimum_required(VERSION 3.25)
project(Plugins LANGUAGES CXX)

find_package(Outrider REQUIRED)
outrider_add_plugin(state_head PROTO state_head.proto SOURCES state_head.cc)
outrider_add_plugin(outsiders PROTO outsiders.proto SOURCES outsiders.cc)
