cmake_minimum_required(VERSION 3.25)
project(Recall LANGUAGES CXX)

find_package(Outrider REQUIRED)
outrider_add_plugin(recall PROTO recall.proto SOURCES recall.cc)
